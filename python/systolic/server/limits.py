"""What one request may ask for. The table in docs/reference/server.md states the same."""

SIDE = 4096
STEPS = 1000
PICTURES = 16
PARTIAL_IMAGES = 3
GUIDANCE = 1000
LORAS = 16
LORA_STRENGTH = 100
PROMPT_CHARACTERS = 32_000
UPLOADS = 16  # images to start from
UPLOAD_PIXELS = 2**27  # of all the images of a request together
JSON_BYTES = 2**20  # of a body that carries no image
UPLOAD_BYTES = 2**26  # of a body that may
QUEUED_PIXELS = 2**29  # of the uploads of all requests in the queue, which are held decoded
