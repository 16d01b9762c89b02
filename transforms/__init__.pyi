from .dataset.reader import open_dataset as open_dataset
from .errors import ConfigError as ConfigError
from .errors import DataError as DataError
from .steps.cast import SafeCastKV as SafeCastKV
from .steps.chat import ChatEncode as ChatEncode
from .steps.cleaning import Classify as Classify
from .steps.cleaning import FilterLanguage as FilterLanguage
from .steps.cleaning import FilterQuality as FilterQuality
from .steps.cleaning import Redact as Redact
from .steps.decontaminate import Decontaminate as Decontaminate
from .steps.encode import ByteBPEEncode as ByteBPEEncode
from .steps.encode import Encode as Encode
from .steps.encode import SpmTokenize as SpmTokenize
from .steps.filter_length import FilterLength as FilterLength
from .steps.read import ReadArrow as ReadArrow
from .steps.read import ReadCsv as ReadCsv
from .steps.read import ReadDataset as ReadDataset
from .steps.read import ReadJsonl as ReadJsonl
from .steps.read import ReadParquet as ReadParquet
from .steps.read import ReadText as ReadText
from .steps.read import ReadWarc as ReadWarc
from .steps.read import ReadWebDataset as ReadWebDataset
from .steps.rows import FromRows as FromRows
from .steps.rows import Rejects as Rejects
from .steps.rows import ToRows as ToRows
from .steps.sql import Compute as Compute
from .steps.sql import Sample as Sample
from .steps.sql import Where as Where
from .steps.user_functions import MapBatches as MapBatches
from .steps.user_functions import Tokenize as Tokenize
from .steps.write import WriteDataset as WriteDataset

__version__: str
__all__: list[str]
