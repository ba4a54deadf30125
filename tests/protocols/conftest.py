import pytest

from tests.support import servers


def shared(make):
    @pytest.fixture(scope="session")
    def server(tmp_path_factory):
        with make(tmp_path_factory.mktemp("server")) as running:
            yield running

    return server


mlserver = shared(servers.MlServer)
kserve = shared(servers.KServe)
seldon = shared(servers.Seldon)
torchserve = shared(servers.TorchServe)
torchserve_v1 = shared(lambda folder: servers.TorchServe(folder, service_envelope="kserve"))
tfserving = shared(servers.labelled_tf_serving)
