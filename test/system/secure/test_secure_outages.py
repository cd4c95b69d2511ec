"""Some of the tests of outages, restarts and leases, over TLS and DIGEST-MD5.

With ZKSIDE_TEST_SECURE=1, all of them run that way where they stand.
"""

import pytest

from coord.test_locks import (  # noqa: F401
    test_a_lease_stays_valid_whatever_happens_to_the_agent,
    test_a_lost_reply_to_the_create_leaves_no_ghost,
    test_a_write_after_a_silence_is_valid_no_longer_than_the_session_has_left,
    test_expiry_loses_the_owner_and_has_the_waiter_join_again,
)
from local.test_restart import test_a_restart_applies_what_changed_meanwhile  # noqa: F401
from outage.test_causes import test_reconnecting_does_not_wait_for_the_disk  # noqa: F401
from outage.test_outages import (  # noqa: F401
    test_a_server_on_ipv6_is_reached,
    test_an_ensemble_of_three_loses_servers_one_by_one,
    test_an_exit_in_the_middle_of_a_load_is_clean,
    test_any_one_of_an_even_number_of_addresses_will_do,
    test_it_follows_a_server_whose_address_changes,
    test_replaced_handles_leave_no_descriptor,
)


@pytest.fixture
def sasl():
    return "DIGEST-MD5"
