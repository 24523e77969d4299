"""A dataset's windows for PyTorch."""

from collections.abc import Sequence
from pathlib import Path

from simlog.logger.dataset.loading import Dataset
from simlog.schemas.channels import channel_names
from simlog.schemas.errors import require_extra

require_extra("torch", "train")

import torch  # noqa: E402
from torch.utils import data  # noqa: E402

Pair = tuple[torch.Tensor, torch.Tensor]


class WindowDataset(data.Dataset[Pair]):
    """Pairs of float32 tensors: inputs (length, channels), and the targets at the window's end.

    With `normalize`, inputs are scaled by train's statistics. Targets stay in SI.
    """

    def __init__(
        self,
        dataset: Dataset | str | Path,
        split: str = "train",
        *,
        inputs: Sequence[str],
        targets: Sequence[str],
        length: int = 1,
        stride: int = 1,
        normalize: bool = True,
    ) -> None:
        source = dataset if isinstance(dataset, Dataset) else Dataset(dataset)
        self.inputs, self.targets = channel_names(inputs), channel_names(targets)
        names = channel_names([*self.inputs, *self.targets])
        windows = source.windows(split, length, names, stride=stride, normalize=normalize)
        ends = windows.starts + length - 1
        self._length = length
        self._starts = windows.starts
        self._rows = torch.from_numpy(windows.rows[:, : len(self.inputs)].copy())
        self._targets = torch.tensor(source.read(split, self.targets).to_numpy()[ends]).float()

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Pair:
        start = self._starts[index]
        # Copies, since windows overlap and a caller may change one in place.
        return self._rows[start : start + self._length].clone(), self._targets[index].clone()
