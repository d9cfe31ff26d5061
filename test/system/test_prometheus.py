"""The example's metrics, through Debian's exporter; and its alerts on those, through promtool."""

import json
import re
import subprocess

from kit.broker import request
from kit.host import ROOT, free_ports, run
from kit.polling import poll

EXAMPLE = ROOT / "examples/prometheus"


def program(package, name):
    return f"{run(ROOT / 'scripts/unpack', package)}/usr/bin/{name}"


def scrape(db, directory, role):
    """Returns each series with its value."""
    dsn = f"postgres://{role}@/{db.name}?host={db.cluster.host}&port={db.cluster.port}&sslmode=disable"
    config = directory / "exporter.yml"
    config.write_text(re.sub(r"postgres://\S+", dsn, (EXAMPLE / "sql_exporter.yml").read_text()))
    address = f"127.0.0.1:{free_ports()}"

    def series():
        try:
            return re.findall(
                r"^(sql_pulsar\{.*\}) (\S+)$",
                request("GET", f"http://{address}/metrics"),
                re.MULTILINE,
            )
        except OSError:
            return None

    name = "prometheus-sql-exporter"
    with subprocess.Popen(
        [program(name, name), "-config.file", config, "-web.listen-address", address]
    ) as exporter:
        try:
            return {name: float(value) for name, value in poll(series)}
        finally:
            exporter.kill()


def test_metrics_set_off_the_alerts(db, tmp_path):
    db.create_topic("well")
    db.sql(
        "SELECT pulsar.publish('well', n), pulsar.publish('public/missing/t', n)"
        " FROM generate_series(1, 3) n"
    )
    db.sql("SELECT pulsar.nack(receipt, dead_letter => true) FROM pulsar.receive('well', 's')")
    db.sql("SELECT pulsar.pause('idle')")
    poll(lambda: db.sql("SELECT 1 FROM pulsar.status WHERE state = 'blocked'"))
    db.sql(f"CREATE ROLE {db.name} LOGIN IN ROLE pg_monitor")

    metrics = scrape(db, tmp_path, db.name)

    def figure(column, kind, topic):
        wanted = f'col="{column}"', f'kind="{kind}"', f'{topic}"'
        [value] = [v for name, v in metrics.items() if all(part in name for part in wanted)]
        return value

    assert figure("backlog", "subscription", "/well") == 2
    assert figure("messages", "publish", "/well") == 3
    assert figure("backlog", "publish", "/missing/t") == 3
    assert figure("stalled_seconds", "publish", "/missing/t") > 0

    # Were nothing to change for two hours but the ages.
    rules = {
        "rule_files": [str(EXAMPLE / "alerts.yml")],
        "tests": [
            {
                "input_series": [
                    {
                        "series": name,
                        "values": f"{value}+{60 if 'seconds' in name and value else 0}x120",
                    }
                    for name, value in metrics.items()
                ],
                "interval": "1m",
                "promql_expr_test": [
                    {
                        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                        "eval_time": "2h",
                        "exp_samples": [
                            {"labels": f'{{alertname="Pulsar{name}"}}', "value": count}
                            for name, count in {
                                "Stalled": 2,
                                "OutboxOld": 1,
                                "BacklogOld": 1,
                                "LeftPaused": 1,
                                "DeadLetters": 1,
                                "Warning": 1,
                            }.items()
                        ],
                    }
                ],
            }
        ],
    }
    (tmp_path / "test.yml").write_text(json.dumps(rules))
    assert "SUCCESS" in run(
        program("prometheus", "promtool"), "test", "rules", tmp_path / "test.yml"
    )
