"""What is kept for a key: values in this process or in Redis, and things in the data folder."""
