import pwd

import pytest

from pcfg_torch.errors import InputError
from pcfg_torch.locations import data_folder


def test_with_no_home_folder_the_data_folder_must_be_named(monkeypatch):
    for name in ("HOME", "PCFG_DATA", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(InputError, match="set PCFG_DATA"):
        data_folder()
