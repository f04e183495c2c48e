"""What every result that is a view of a Dataset can do."""

from os import PathLike
from typing import ClassVar, Self

import xarray as xr

from pymc_robust.core.provenance import made_by


class View:
    """A view of `dataset`, which the function `method` makes."""

    method: ClassVar[str]
    dataset: xr.Dataset

    @classmethod
    def of(cls, dataset: xr.Dataset) -> Self:
        """The view of a Dataset."""
        return cls(dataset)  # type: ignore[call-arg]

    @property
    def attrs(self) -> dict[str, object]:
        """The format version, the method, the design and the method's own details."""
        return {str(key): value for key, value in self.dataset.attrs.items()}

    def to_netcdf(self, path: str | PathLike[str]) -> None:
        """Save the result."""
        self.dataset.to_netcdf(path)

    @classmethod
    def from_netcdf(cls, path: str | PathLike[str]) -> Self:
        """Open a saved result."""
        dataset = xr.load_dataset(path)
        if made_by(dataset.attrs) != cls.method:
            raise ValueError(f"{path} does not hold a result of `pmr.{cls.method}`.")
        return cls.of(dataset)
