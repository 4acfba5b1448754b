from tests.extensions.clients.conftest import token_for as token_for
from tests.reference_broker.conftest import start as start
