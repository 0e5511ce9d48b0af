"""The shipped policies, by the name of each one's page."""

from tiltyard.core.plugins import declared_table
from tiltyard.policies.registry import find_policy

POLICIES = {name: find_policy(name) for name in declared_table("policies")}
POLICIES["distil-text"] = find_policy("distil", {"task": {"data": "any"}})
