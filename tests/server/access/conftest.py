import pytest

from tests.support.rig import Rig
from tests.support.tenants import ADMIN, Tenants


@pytest.fixture
def tenants(store):
    return Tenants(Rig(store, api_token=ADMIN))
