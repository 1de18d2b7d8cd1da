"""Let `threadpoolctl` query and limit the thread pool. Importing this module registers it."""

from threadpoolctl import LibController, register

import qops
from qops.cpu import MAX_THREAD_COUNT


class _ThreadPoolController(LibController):  # type: ignore[misc]
    user_api = internal_api = "qops"
    filename_prefixes = ("_core",)
    check_symbols = ("qops_extension",)  # other packages have a _core too

    def get_num_threads(self) -> int:
        return qops.get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        """Accept any integer, as BLAS libraries do: the caller may not know that qops is loaded.

        A `num_threads` below 1 sets no limit.
        """
        if num_threads >= 1:
            qops.set_num_threads(min(int(num_threads), MAX_THREAD_COUNT))

    def get_version(self) -> str:
        return qops.__version__


register(_ThreadPoolController)
