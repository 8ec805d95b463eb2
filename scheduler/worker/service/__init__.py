"""`scheduler worker`: a worker as a whole process, or several under one parent."""
