"""The examples on Redis and PostgreSQL. tests/real has the whole catalogue."""

import os
import subprocess

import pytest
import redis

from acp_recovery.isolation.ports import accepts_connections, claim_port
from agents.rig import eventually
from certification.rig import assert_recovered, scenario_runner
from isolation.machines import only, run_on
from reports.samples import program
from services.databases import ROOT, example_options
from variants import DEFECTS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("database", "protocol"), [("redis", 2), ("postgres", 1)])
def test_the_example_recovers(database, protocol):
    with scenario_runner(["--protocol", protocol, *example_options(database)]) as run:
        for result, history in run(["kill-after-turn", "body-truncated"]):
            assert_recovered(result, history)


@pytest.mark.parametrize(("database", "name"), [("redis", "stops-at-bad-entry"), ("postgres", "throws-on-bodiless")])
def test_a_defect_breaks_exactly_its_rules(database, name):
    with scenario_runner(example_options(database, name)) as run:
        [(result, _)] = run(DEFECTS[name].scenarios)
    assert (result.status, {finding.rule for finding in result.findings}) == ("failed", DEFECTS[name].breaks)


def test_the_redis_scripts_keep_each_type(tmp_path):
    scripts = ROOT / "examples/databases"
    with claim_port() as claim:
        port = claim.getsockname()[1]
        command = [program("redis-server"), "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
        with subprocess.Popen(command, cwd=tmp_path) as server, redis.Redis("127.0.0.1", port) as client:
            try:
                eventually(lambda: accepts_connections(port))
                client.set("string", "é\n\0", ex=1000)
                client.rpush("list", "b", "a", "b")
                client.sadd("set", "a")
                client.hset("hash", "field", "a")
                client.zadd("zset", {"a": 1.5})
                client.xadd("stream", {"field": "a"})
                before = {key: client.dump(key) for key in client.scan_iter()}
                env = os.environ | {"DATABASE_URL": f"redis://127.0.0.1:{port}"}
                subprocess.run([scripts / "redis-export", tmp_path], env=env, check=True)
                client.set("later", "a")
                subprocess.run([scripts / "redis-import", tmp_path], env=env, check=True)
                assert {key: client.dump(key) for key in client.scan_iter()} == before
                assert client.ttl("string") > 0
            finally:
                server.kill()


@pytest.mark.parametrize("best", ["landlock", "container"])
def test_postgres_without_namespaces_for_an_ordinary_user_and_for_root(tmp_path, best):
    ran = run_on(best, tmp_path, *only("kill-after-turn"), *example_options("postgres"))
    assert ran.statuses == {"kill-after-turn": "passed"}, ran.said
