"""What is particular to MongoDB and its drivers, whatever is stored."""
