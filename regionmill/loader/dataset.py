"""`regionmill.ProposalDataset`: samples by index."""

from typing import Any

from regionmill.loader.samples import Samples


class ProposalDataset(Samples):
    """A sample per finished image, for `torch.utils.data.DataLoader`. It needs no PyTorch."""

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> Any:
        image = self.store.image(self.positions[index])
        return self.sample(image, image.read())
