import bz2
import gzip
import struct

import numpy as np
import pytest


def _digits(size, per_class, seed):
    """The UCI digits, enlarged: real enough for a tiny run to learn from."""
    from scipy.ndimage import zoom
    from sklearn.datasets import load_digits

    digits, rng = load_digits(), np.random.default_rng(seed)
    rows = [rng.choice(np.flatnonzero(digits.target == k), per_class, False) for k in range(10)]
    rows = rng.permutation(np.concatenate(rows))
    images = zoom(digits.images[rows] * 255 / 16, (1, size / 8, size / 8), order=1)
    return np.rint(images).astype(np.uint8), digits.target[rows].astype(np.uint8)


@pytest.fixture(scope="session")
def tiny_digits():
    """What `tiny_data` holds, by (name, split): 24 images a class to train, 20 to test."""
    sets = {}
    for name, size in {"mnist": 28, "usps": 16, "svhn": 32}.items():
        for split, per_class in {"train": 24, "test": 20}.items():
            images, labels = _digits(size, per_class, seed=len(sets))
            if name == "svhn":
                images = np.stack([images, images // 2, 40 + images // 3], axis=-1)
            sets[name, split] = images, labels
    return sets


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory, tiny_digits):
    """A folder for MISTLIB_DATA with small MNIST, USPS and SVHN files in the official formats."""
    from scipy.io import savemat

    root = tmp_path_factory.mktemp("data")
    for (name, split), (images, labels) in tiny_digits.items():
        folder = root / name
        folder.mkdir(exist_ok=True)
        if name == "mnist":
            stem, n = "train" if split == "train" else "t10k", len(labels)
            for kind, header, array in [
                ("images-idx3", struct.pack(">4I", 2051, n, 28, 28), images),
                ("labels-idx1", struct.pack(">2I", 2049, n), labels),
            ]:
                content = gzip.compress(header + array.tobytes(), mtime=0)
                (folder / f"{stem}-{kind}-ubyte.gz").write_bytes(content)
        elif name == "usps":
            text = "".join(
                f"{label + 1} {' '.join(f'{i}:{v:.6f}' for i, v in enumerate(row, 1))} \n"
                for label, row in zip(labels, images.reshape(-1, 256) / 127.5 - 1, strict=True)
            )
            file = "usps.bz2" if split == "train" else "usps.t.bz2"
            (folder / file).write_bytes(bz2.compress(text.encode()))
        else:
            y = np.where(labels == 0, 10, labels)[:, None]
            savemat(folder / f"{split}_32x32.mat", {"X": images.transpose(1, 2, 3, 0), "y": y})
    return root
