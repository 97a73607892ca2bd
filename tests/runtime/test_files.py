import pytest

import conceptlever as cl


def test_a_file_manager_s_files_block_no_saving_but_a_user_s_do(made, tmp_path):
    for overwrite in (False, True):
        for name in (".DS_Store", "Thumbs.db", "desktop.ini", "._model.json"):
            (tmp_path / name).write_text("")
        made("cbm").save(tmp_path, overwrite=overwrite)
    (tmp_path / ".notes").write_text("mine")
    with pytest.raises(cl.LeverError, match=r"more than a model \('.notes'\)"):
        made("cbm").save(tmp_path, overwrite=True)
