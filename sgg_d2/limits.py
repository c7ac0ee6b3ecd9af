"""What is refused at once, since it would take minutes and gigabytes to fail."""

MAX_PIXELS = 250_000_000  # of a photo; phones reach 200 million
MAX_OBJECTS = 1000  # in an image, which makes a million pairs
MAX_RELATIONS = 100_000  # annotated in an image
MAX_RECORD_BYTES = 512 * 10**6  # of a line; 300 boxes with every pair's scores take half
MAX_JSON_BYTES = 4 * 10**9  # of a file that is read whole; twenty times Visual Genome
MAX_CONFIG_SIZE = 10**6  # bytes of a config, and values once its aliases are expanded


def too_many_objects(count: int) -> str:
    return f"it has {count:,} objects, and the limit is {MAX_OBJECTS:,}. Keep the best, or tile it"
