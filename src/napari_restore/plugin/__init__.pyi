from .layers.api import restore_image_layer as restore_image_layer
from .layers.api import restore_repeats_layers as restore_repeats_layers
