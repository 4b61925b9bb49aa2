import pytest

from support import indexes


@pytest.fixture(scope="session")
def index_folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("indexes")
    indexes.write_indexes(root)
    indexes.write_channel(root)
    return root


@pytest.fixture
def server(index_folder):
    with indexes.serving(index_folder) as server:
        yield server


@pytest.fixture
def pascal(simulate, server):
    """A machine whose GPU needs the cu126 build."""
    return indexes.connect(simulate("gtx1080"), server.url)


@pytest.fixture
def blackwell(simulate, server):
    """A machine whose GPU needs torch 2.7 or later."""
    return indexes.connect(simulate("rtx5090"), server.url)
