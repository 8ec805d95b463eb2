"""Drains the same backlog with this scheduler, its peers and bare pymongo, side by side."""
