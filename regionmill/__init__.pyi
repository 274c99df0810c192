from .errors import RegionmillError as RegionmillError
from .evaluation.figures import Evaluation as Evaluation
from .loader.batches import Batch as Batch
from .loader.batches import Sample as Sample
from .loader.batches import collate as collate
from .loader.batches import to_torchvision as to_torchvision
from .loader.dataset import ProposalDataset as ProposalDataset
from .loader.stream import ProposalStream as ProposalStream
from .loader.views import CenterCrop as CenterCrop
from .loader.views import RandomResizedCrop as RandomResizedCrop
from .loader.views import Resize as Resize
from .loader.views import Window as Window
from .pipeline.evaluate import evaluate as evaluate
from .pipeline.export import export as export
from .pipeline.graph import graph as graph
from .pipeline.merge import merge as merge
from .pipeline.run import run as run
from .pipeline.summary import Summary as Summary
from .pipeline.summary import TooManyFailed as TooManyFailed
from .proposer import propose as propose
from .regions.filters import Filters as Filters
from .regions.proposals import Proposals as Proposals
from .regions.proposals import Rle as Rle
from .settings import Settings as Settings
from .storage.store.reader import Store as Store
from .storage.store.reader import open as open

__version__: str
