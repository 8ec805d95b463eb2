"""A FastAPI app on pymongo's async client, with a worker in its lifespan."""
