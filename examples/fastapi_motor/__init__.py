"""A FastAPI app on Motor, with a worker in its lifespan."""
