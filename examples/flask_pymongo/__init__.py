"""A Flask app on pymongo, with a worker in a process of its own."""
