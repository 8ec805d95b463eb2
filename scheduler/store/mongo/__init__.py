"""The code that is particular to MongoDB and its drivers, and not to any one transition."""
