"""`regionmill.ProposalDataset`: samples by index."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, SupportsIndex, Unpack

from regionmill.keywords import with_keywords
from regionmill.loader.samples import Loader, Transforms, Views
from regionmill.loader.table import ImageTable
from regionmill.regions.filters import FilterKeywords, Filters
from regionmill.storage import files
from regionmill.storage.files import Location
from regionmill.storage.store.reader import Store
from regionmill.storage.store.selection import open_at

if TYPE_CHECKING:  # a DataLoader takes any sequence, but is annotated to take a Dataset
    from torch.utils.data import Dataset
else:
    Dataset = object


class ProposalDataset(Loader, Dataset):
    """A sample for each finished image, for `torch.utils.data.DataLoader`. It needs no PyTorch.

    `dataset[i]` is a `Sample`, or what `transform` makes of it. With a list of views or of
    transforms, it is a tuple with an entry for each.

    Parameters
    ----------
    store : Store, path or URL
        A store that `run` wrote.
    top_k : int, optional
        How many proposals a sample has at most, after the filters. By default, all. A crop drops
        those that fall outside it, which leaves fewer: see `aligned`, and a batch's `valid`.
    masks : bool
        Whether to add `masks`, bool (n, H, W).
    transform : callable or list of callables, optional
        Called last, on the sample; a list has one for each view. One from torchvision's v2 is
        given its own types.
    view : callable or list of callables, optional
        A crop, resize and flip, such as `RandomResizedCrop(224)`. It is applied to the label map
        before any mask is made.
    aligned : bool
        Whether to keep the proposals that fall outside a view, so that row i is the same proposal
        in every view. `valid`, bool (n,), then says where it shows.
    partition : int, optional
        Add `partition`, an (H, W) map of at most this many regions.
    root : path or URL, optional
        Where the images are, if they have moved since the run.
    partial : bool
        Whether to take the finished part of an unfinished store.
    **filters
        `objects`, `min_area` and the other keywords of `regionmill.Filters`. They apply to the
        whole image, before any view.

    Attributes
    ----------
    classes : list of str
        The names that a sample's `class_index` points into.

    Raises
    ------
    RegionmillError
        If the store is unfinished, and for a sample whose image has changed since the run.

    Examples
    --------
    >>> dataset = ProposalDataset("out.zarr", masks=True, objects=True, view=Resize(320))
    >>> loader = DataLoader(dataset, 32, shuffle=True, collate_fn=regionmill.collate)
    """

    @with_keywords(Filters)
    def __init__(
        self,
        store: Store | Location,
        top_k: int | None = None,
        masks: bool = False,
        transform: Transforms = None,
        *,
        view: Views = None,
        aligned: bool = False,
        partition: int | None = None,
        root: Location | None = None,
        partial: bool = False,
        **filters: Unpack[FilterKeywords],
    ) -> None:
        store = open_at(store, root)
        self._table = ImageTable(store)
        super().__init__(
            store,
            self._table.statuses(),
            top_k=top_k,
            masks=masks,
            transform=transform,
            view=view,
            aligned=aligned,
            partition=partition,
            partial=partial,
            filters=filters,
        )

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: SupportsIndex) -> Any:
        entry = self._table.entry(int(self.positions[index]))
        if files.is_local(self.store.url):
            image = self._table.image(entry, self._needs_masks)
            return self._sample(image, image.read())

        with ThreadPoolExecutor(1) as pool:  # the file comes while the proposals do
            file = pool.submit(self.store.origin.read, entry.key, entry.span)
            image = self._table.image(entry, self._needs_masks)
        try:
            data = image.checked(file.result())
        except OSError:
            data = image.read()  # tries once more, and names the cause and the remedy
        return self._sample(image, data)
