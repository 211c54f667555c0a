"""S3, Google Cloud Storage and Azure. Only the gateway, a process of its own, imports obstore."""
