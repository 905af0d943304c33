import subprocess
import sys

import pytest

import envbridge_client
import envbridge_server
from envbridge_protos.errors import EnvbridgeError


def test_the_pytest_plugins_import_no_library():
    program = (
        "import sys, envbridge_client.testing, envbridge_server.testing, envbridge_trainer.testing;"
        "print(*{'grpc', 'numpy', 'PIL', 'google.protobuf', 'torch'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", program]).strip()


@pytest.mark.parametrize("package", [envbridge_client, envbridge_server])
def test_every_public_name_loads(package):
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    assert set(package.__all__) <= set(dir(package))
    assert not hasattr(package, "Absent")


@pytest.mark.parametrize("given", [{"certificate": b"pem"}, {"tokens": "text"}, {"tokens": ("",)}])
def test_security_that_would_guard_less_than_it_seems_is_refused(given):
    with pytest.raises(EnvbridgeError):
        envbridge_server.Security(**given)
