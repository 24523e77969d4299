"""Choosing where to train."""

import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from simlog.schemas.errors import SimlogError, UsageError, require_extra


@dataclass(frozen=True)
class Device:
    name: str
    """As PyTorch takes it: cpu, cuda, cuda:1 or mps."""
    description: str
    warning: str | None = None


def nvidia_card() -> str | None:
    """The name of the first card that NVIDIA's driver knows."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
        return done.stdout.strip().partition("\n")[0] or None
    return None


def device_name(asked: str) -> str:
    name = asked.strip().lower().replace("gpu", "cuda")
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", name):
        raise UsageError(f'there is no device "{asked}".', "Choose auto, cpu, cuda, cuda:N or mps.")
    return name


def choose_device(asked: str = "auto") -> Device:
    """`auto` is a CUDA GPU if PyTorch can use one, else the CPU. Apple's GPU is untested."""
    if (name := device_name(asked)) == "cpu":
        return Device("cpu", "cpu")
    require_extra("torch", "train")
    import torch

    if name != "mps" and torch.cuda.is_available():
        index = int(name.partition(":")[2] or 0)
        if index >= (count := torch.cuda.device_count()):
            raise SimlogError(
                f"there is no {name}.", f"Choose one from cuda:0 to cuda:{count - 1}."
            )
        return Device(f"cuda:{index}", f"cuda:{index} ({torch.cuda.get_device_name(index)})")
    if name == "mps" and torch.backends.mps.is_available():
        return Device("mps", "mps (Apple GPU)")
    warning = None
    if card := nvidia_card():
        warning = (
            f"this machine has an {card}, but PyTorch {torch.__version__} is built for the CPU "
            "alone. Install a CUDA build of PyTorch to use it."
            if torch.version.cuda is None
            else f"PyTorch cannot use the {card}. Check its driver and CUDA_VISIBLE_DEVICES."
        )
    if name != "auto":
        raise SimlogError(f"PyTorch finds no {name} device.", warning or "Use --device cpu.")
    return Device("cpu", "cpu", warning)
