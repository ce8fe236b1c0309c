"""The sizes past which input is refused. Each lies well above what users bring."""

MAX_BANDS = 512
MAX_CLASSES = 10_000
MAX_INPUT_SIZE = 2048
MAX_BATCH = 1024
MAX_IMAGE_PIXELS = 150_000_000
MAX_IMAGE_BYTES = 1 << 30
MAX_SCENE_SIDE = 10**7
MAX_MAP_CELLS = 10**9
MAX_TABLE_BYTES = 1 << 30
