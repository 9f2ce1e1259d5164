from . import samples as samples
from .api import estimate_noise as estimate_noise
from .api import restore_image as restore_image
from .api import restore_repeats as restore_repeats
from .core.errors import Cancelled as Cancelled
from .core.errors import InputError as InputError
from .core.errors import InputWarning as InputWarning
from .noise.model import NoiseModel as NoiseModel
from .pipeline.result import Level as Level
from .pipeline.result import Restoration as Restoration
from .plugin.layers.api import restore_image_layer as restore_image_layer
from .plugin.layers.api import restore_repeats_layers as restore_repeats_layers

__version__: str
