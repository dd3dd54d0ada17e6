"""The measurements that only an image classifier has."""
