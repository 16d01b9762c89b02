"""A whole job as data, and what can be done with it without a runner. Nothing here imports Beam."""

from ..data.masks import REJECT_OR_TRUNCATE
from ..data.tokens import TokenizerInfo
from ..dataset.identity import Identity
from ..inputs.shard_names import partial_runs
from ..passes.dedup import Dedup, NearDedup
from ..tokenization.tokenizer import load_as_used
from .comparison import Comparison
from .estimates import Estimate, estimate
from .filtered_examples import FilteredExample
from .identity import identity_of
from .pieces import PiecesJob
from .resample import source_faults
from .spec import JobSpec, StepSpec, chat_tokenizers, input_files, passing_over, tokenizers_with_remarks, warnings_of
from .with_datasets import framed_like, is_same_tokenizer
