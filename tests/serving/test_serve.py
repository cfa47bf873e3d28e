"""The server as a real process on loopback, with a real client."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from clubs import SHOP, members, shoppers, tables, trained

from lightning_gnn import Predictor
from lightning_gnn.cli import main

httpx = pytest.importorskip("httpx")
pytest.importorskip("fastapi")
pytest.importorskip("uvicorn")


@contextmanager
def serving(**environment):
    command = [sys.executable, "-m", "lightning_gnn", "serve", "--ckpt_path", "run/best.ckpt"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*command, "--port", "0"], env=os.environ | environment, **pipes
    ) as process:
        try:
            line = next((line for line in process.stdout if "Serving" in line), None)
            assert line, process.stderr.read()
            address = re.search(r"http://127\.0\.0\.1:\d+", line)[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                yield client
            process.send_signal(signal.SIGTERM)
            assert (process.wait(30), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def train_on_members():
    nodes, edges = members()
    nodes.to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)
    trained(tables("edges.csv", "nodes.csv"), out="run")


@pytest.mark.slow
def test_it_answers_as_the_predictor_does_and_refuses_with_the_cause():
    train_on_members()
    rows = {
        "nodes": [{"id": 7, "age": 31, "town": "Oslo"}],
        "edges": [{"source": 7, "target": 101}],
    }
    expected = Predictor.load("run").predict([7, 101], **rows).to_pylist()
    with serving() as client:
        assert client.get("/health").json() == {"status": "ok"}
        assert "/predict" in client.get("/openapi.json").json()["paths"]
        assert client.get("/docs").status_code == 200

        def ask(_=None):
            return client.post("/predict", json={"ids": [7, "101"], **rows}).json()["predictions"]

        with ThreadPoolExecutor(4) as pool:
            assert all(
                answer == [pytest.approx(row) for row in expected]
                for answer in pool.map(ask, range(20))
            )
        before = client.post("/predict", json={"ids": [101]}).json()
        for route, body, cause in (
            ("predict", {"ids": [7]}, "'7' .* is no node"),
            ("predict", {"id": 101}, "ids: Field required"),
            ("predict", {"ids": [101] * 10_001}, "at most 10000"),
            ("predict", {"ids": [101], "nodes": "nodes.csv"}, "valid list"),
            ("recommend", {"ids": [101]}, "cannot recommend"),
            ("update", {"nodes": [{"id": 7, "age": [1], "town": {"a": 1}}]}, "age|town"),
            ("update", {"nodes": [{}]}, "new nodes"),
            ("update", rows | {"edges": [{"source": 7, "target": 8}]}, "target '8'"),
        ):
            response = client.post(f"/{route}", json=body)
            assert response.status_code == 422 and re.search(cause, response.json()["detail"]), body
        as_json = {"content-type": "application/json"}
        for content, status in (
            (b"{", 422),
            (b'{"ids": ["\\ud800"]}', 422),
            (b'{"ids": [7], "nodes": [{"id": 7, "age": 1, "town": "\\ud83d"}]}', 422),
            (b" " * 10_000_001, 413),
            (iter([b" " * 6_000_000] * 2), 413),
        ):
            assert client.post("/predict", content=content, headers=as_json).status_code == status
        assert client.post("/update", content=b"{}").status_code == 415
        assert client.get("/health", headers={"host": "elsewhere.example"}).status_code == 403
        assert client.post("/predict", json={"ids": [101]}).json() == before

        rows["nodes"][0]["town"] = "Bonn"
        answer = client.post("/update", json=rows).json()
        assert answer["nodes"] == 81 and "'Bonn'" in answer["warnings"][0]
        assert len(client.post("/embed", json={"ids": [7]}).json()["predictions"][0]) == 65


@pytest.mark.slow
def test_with_a_key_only_its_holder_gets_answers():
    shoppers().to_csv("edges.csv", index=False)
    trained(tables("edges.csv", **SHOP), "gcn", "link", out="run")
    with serving(LIGHTNING_GNN_API_KEY="a long secret") as client:
        assert client.get("/health").status_code == 200
        for headers in ({}, {"authorization": "Bearer wrong"}):
            assert client.post("/recommend", json={"ids": [3]}, headers=headers).status_code == 401
        client.headers["authorization"] = "Bearer a long secret"
        (best,) = client.post("/recommend", json={"ids": [3], "k": 1}).json()["predictions"]
        scored = client.post("/score", json={"pairs": [[3, best["target"]]]}).json()["predictions"]
        assert scored == [pytest.approx(best, abs=1e-5)]


def test_another_address_needs_a_key(capsys, monkeypatch):
    train_on_members()
    monkeypatch.delenv("LIGHTNING_GNN_API_KEY", raising=False)
    with pytest.raises(SystemExit):
        main(["serve", "--ckpt_path", "run/best.ckpt", "--host", "0.0.0.0"])
    assert "needs an API key" in capsys.readouterr().err
