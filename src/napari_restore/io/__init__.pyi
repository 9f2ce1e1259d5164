from .image import ImageFile as ImageFile
from .reading import read as read
from .record import build_record as build_record
from .writing import write as write
from .writing import write_result as write_result
