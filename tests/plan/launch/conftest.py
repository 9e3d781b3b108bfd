from container_image import image  # noqa: F401
