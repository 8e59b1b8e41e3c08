"""Timeouts, interrupts, unwritable outputs and the parser cache."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import fomaxent
from fomaxent.core import deadline
from fomaxent.core.errors import InputError
from fomaxent.core.output_files import write_file
from fomaxent.language.parser_cache import load_parser
from fomaxent.model.answering import QuestionAnswerer

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, /dev/full and POSIX permissions")
COINS = "predicate a, b, c\nP(a) = 0.3\nP(b) = 0.6\n? a\n? b\n"


def run_shell(script, *arguments, **environment):
    """Run `script` in sh, with this interpreter as $0."""
    command = ["sh", "-c", script, sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | environment)


@pytest.fixture
def base_path(tmp_path):
    (tmp_path / "base.kb").write_text(COINS)
    return tmp_path / "base.kb"


@linux_only
@pytest.mark.parametrize("options", ["", "--json", "--timeout 60"])
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_an_unwritable_stdout_is_an_error_message(options, redirection):
    result = run_shell(f'"$0" -m fomaxent query no-such.kb --json {options} {redirection}')
    assert result.returncode == 2
    assert result.stderr.startswith("error: cannot write to standard output")
    assert len(result.stderr.splitlines()) == 1


@linux_only
@pytest.mark.parametrize("arguments", ["- <&-", "no-such.kb 2>&-", "no-such.kb 2>/dev/full"])
def test_an_unusable_stdin_or_stderr_keeps_the_exit_status(arguments):
    result = run_shell(f'"$0" -m fomaxent query {arguments}')
    assert (result.returncode, result.stdout, "Traceback" in result.stderr) == (2, "", False)


@linux_only
def test_a_converted_base_is_utf8_whatever_the_terminal_encoding(base_path):
    base_path.write_text("domain Town = {Liège, Сочи}\n", encoding="utf-8")
    result = run_shell('"$0" -m fomaxent convert "$1"', base_path, PYTHONIOENCODING="ascii")
    assert (result.returncode, result.stdout) == (0, "domain Town = {Liège, Сочи}\n")


def test_a_read_only_file_is_not_replaced(base_path):
    base_path.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        write_file(base_path, "new text")
    assert base_path.read_text() == COINS


@pytest.fixture
def hang_on_second_query(monkeypatch):
    """Make the query `b` call the given function until it raises."""
    evaluate = QuestionAnswerer.evaluate_question

    def install(function):
        def evaluate_or_hang(self, question, text):
            while text == "b":
                function()
                time.sleep(0.01)
            return evaluate(self, question, text)

        monkeypatch.setattr(QuestionAnswerer, "evaluate_question", evaluate_or_hang)

    fomaxent.parse(COINS).solve().answers()  # imports the solvers outside the time limit
    return install


def test_the_default_timeout_interrupts_a_loop_that_never_checks_it(command, monkeypatch, hang_on_second_query):
    monkeypatch.setattr(deadline, "DEFAULT_TIMEOUT", 1)
    hang_on_second_query(lambda: None)
    status, reply = command("query", COINS)
    assert (status, [answer["status"] for answer in reply["answers"]]) == (4, ["ok", "refused"])
    assert "default time limit of 1 s" in reply["error"]["message"]


def test_the_default_timeout_applies_to_the_library_and_to_each_sweep_point(monkeypatch, hang_on_second_query):
    hang_on_second_query(deadline.check_deadline)
    model = fomaxent.parse(COINS).solve()
    monkeypatch.setattr(deadline, "DEFAULT_TIMEOUT", 0.2)
    with pytest.raises(deadline.DeadlineExceededError, match="default time limit"):
        model.query("b")
    with pytest.raises(deadline.DeadlineExceededError, match="default time limit"):
        fomaxent.parse(COINS).sweep("b", number=2, values=[0.1])


def test_an_explicit_timeout_replaces_the_default(monkeypatch):
    monkeypatch.setattr(deadline, "DEFAULT_TIMEOUT", -1)
    assert fomaxent.parse(COINS).solve(timeout=60).query("a").value == pytest.approx(0.3)


@linux_only
def test_a_timeout_ends_a_native_call_that_holds_the_interpreter_lock(base_path):
    script = (
        "import itertools, sys, fomaxent.cli.main as cli, fomaxent.cli.query as query\n"
        "query.run = lambda _: sum(itertools.repeat(0))\n"
        "sys.exit(cli.main())"
    )
    result = run_shell('exec "$0" -c "$1" query "$2" --json --timeout 0.1', script, base_path)
    assert (result.returncode, json.loads(result.stdout)["error"]["kind"], result.stderr) == (4, "intractable", "")


@linux_only
@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
def test_an_interrupt_under_a_timeout_is_reported_once(send_signal, tmp_path):
    os.mkfifo(fifo := tmp_path / "base.kb")
    command = [sys.executable, "-m", "fomaxent", "query", fifo, "--timeout", "60"]
    # Opening the FIFO blocks until the child process reads it.
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process, fifo.open("w"):
        send_signal(process.pid, signal.SIGINT)
        assert process.stderr.read() == b"interrupted\n"
    assert process.returncode == 130


@linux_only
def test_an_interrupt_ends_a_native_call_that_releases_the_interpreter_lock(base_path):
    script = (
        "import hashlib, os, sys, threading, fomaxent.cli.main as cli, fomaxent.cli.query as query\n"
        "def run(_):\n"
        "    threading.Timer(0.2, os.kill, (os.getpid(), 2)).start()\n"
        "    hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)\n"
        "query.run_command = run\n"
        "sys.exit(cli.main())"
    )
    result = run_shell('exec "$0" -c "$1" query "$2"', script, base_path)
    assert (result.returncode, result.stderr) == (130, "interrupted\n")


def test_every_sat_call_leaves_sigint_to_python(monkeypatch):
    """Without `expect_interrupt`, python-sat installs a SIGINT handler that raises its own error."""
    from pysat.solvers import Solver

    from fomaxent.core.logic import TRUE
    from fomaxent.core.world_space import build_counting_problem
    from fomaxent.engines.enumerate.enumerator import ModelEnumerator
    from fomaxent.grounding import ground_problem, sat
    from fomaxent.lowering import lower_base

    flags = []
    monkeypatch.setattr(
        Solver, "solve_limited", lambda *_, expect_interrupt=False: flags.append(expect_interrupt) or False
    )
    grounding = ground_problem(build_counting_problem(lower_base(fomaxent.parse("a or b").base)))
    ModelEnumerator(grounding)._enumerate_by_sat()
    sat.find_model(grounding, TRUE)
    assert flags == [True, True]


@linux_only
def test_the_parser_cache_is_in_the_user_cache_directory(tmp_path):
    result = run_shell('"$0" -c \'import fomaxent; fomaxent.parse("a")\'', XDG_CACHE_HOME=str(tmp_path))
    assert result.returncode == 0
    assert [path.suffix for path in (tmp_path / "fomaxent").iterdir()] == [".tables"]


@linux_only
@pytest.mark.parametrize(
    ("mode", "owner_offset", "is_loaded"), [(0o700, 0, True), (0o770, 0, False), (0o700, 1, False)]
)
def test_only_a_private_parser_cache_is_unpickled(tmp_path, monkeypatch, mode, owner_offset, is_loaded):
    cache_directory, loads, load = Path(tmp_path, "fomaxent"), [], pickle.load
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (grammar_path := tmp_path / "a.lark").write_text('start: "a"')
    load_parser(grammar_path)
    cache_directory.chmod(mode)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + owner_offset)
    monkeypatch.setattr(pickle, "load", lambda stream: loads.append(stream) or load(stream))
    assert load_parser(grammar_path).parse("a").data == "start"
    assert bool(loads) == is_loaded
