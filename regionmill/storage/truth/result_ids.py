"""Which labelled image each image of a results file is."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from regionmill.errors import RegionmillError
from regionmill.storage import coco, files
from regionmill.storage.results import ImageReference, NamedImage, Results
from regionmill.storage.truth.index import Truth
from regionmill.storage.truth.matching import match


class ResultIds:
    """Finds results' images in the truth: by an export's index, by name, or by COCO's ids."""

    def __init__(self, results: Results, truth: Truth) -> None:
        self.results, self.truth = results, truth
        self._own = {image_id: index for index, image_id in enumerate(truth.ids or [])}
        self._own_plain = {coco.plain_id(image_id): index for image_id, index in self._own.items()}

    def position(self, image: ImageReference) -> int | None:
        """The image's position in the truth, or None if it has no labels.

        Raises
        ------
        RegionmillError
            If that would be a guess.
        """
        if self._own and isinstance(image, int):
            return self._own_plain.get(image)
        if isinstance(image, str) and image in self._own:
            return self._own[image]
        return self._positions.get(image)

    @cached_property
    def _positions(self) -> dict[ImageReference, int]:
        """Names can be matched only all at once. Without an index, that takes a pass of its own."""
        if self.results.indexed is not None:
            return self._by_name([*self.results.indexed, *map(NamedImage, self.results.failed)])
        images = sorted({image for image, _ in self.results}, key=str)
        numbers = [image for image in images if isinstance(image, int)]
        names = [image for image in images if not isinstance(image, int)]
        if self._own:
            return self._by_name_or_id(names)
        return self._by_name(names) | self._by_spelling(numbers)

    def _by_name(self, images: Collection[ImageReference]) -> dict[ImageReference, int]:
        if not images:
            return {}
        names = [image.name if isinstance(image, NamedImage) else str(image) for image in images]
        indices = match(self.truth, names).indices.tolist()
        return {image: index for image, index in zip(images, indices, strict=True) if index >= 0}

    def _by_name_or_id(self, images: Collection[ImageReference]) -> dict[ImageReference, int]:
        """Against COCO truth, the text "7" may mean the id 7 or the image 7.jpg."""
        plain = {image: coco.plain_id(image) for image in images if isinstance(image, str)}
        by_id: dict[ImageReference, int] = {
            image: self._own_plain[key] for image, key in plain.items() if key in self._own_plain
        }
        if not by_id:
            return self._by_name(images)
        by_name = {}
        with suppress(RegionmillError):  # they are no names, then
            by_name = self._by_name(images)
        for image, index in by_id.items():
            if by_name.get(image, index) != index:
                both = f"the id of {self.truth.names[index]} or {self.truth.names[by_name[image]]}"
                cause = (
                    f"the image_id {image!r} could be {both}; give the truth's ids or file names"
                )
                raise files.refusal(self.results.url, cause)
        return by_name | by_id

    def _by_spelling(self, numbers: list[int]) -> dict[ImageReference, int]:
        """VOC's 2007_000033 is 2007000033 to the tools that need a number."""
        spelled: dict[int, list[int]] = {}
        for index, name in enumerate(self.truth.aliases or self.truth.names):
            digits = name.rpartition("/")[2].replace("_", "")
            if digits.isdecimal():
                spelled.setdefault(int(digits), []).append(index)
        found = {number: spelled[number] for number in numbers if number in spelled}
        # Numbers that start this low may be positions in some list of images.
        if 0 in numbers:
            sure = all(found.get(number) == [number] for number in numbers)
        else:
            too_high = min(numbers, default=0) >= max(len(numbers), len(self.truth.names))
            sure = len(found) == len(numbers) or (too_high and len(found) > 0)
        if not sure or any(len(indices) > 1 for indices in found.values()):
            raise files.refusal(
                self.results.url,
                f"its image ids, such as {min(numbers)}, do not say which images they mean: "
                "keep an export's index beside it, use file names as ids, or give COCO truth",
            )
        return {number: indices[0] for number, indices in found.items()}
