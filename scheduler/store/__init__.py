"""The only code that speaks MongoDB. Each module is one kind of transition or read."""
