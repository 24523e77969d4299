import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlog.scenarios.simulators.carmaker.port import CommandError, CommandPort, PortError
from simlog.scenarios.simulators.carmaker.tcl import tcl_list
from support.carmaker import StandIn

WORDS = st.text(
    st.sampled_from('[]{}$"\\; \t\r\n#%*\0\x1aaÄ대') | st.characters(max_codepoint=0xD7FF),
    max_size=12,
)


@pytest.fixture(scope="module")
def connected(tclsh, tmp_path_factory):
    with StandIn(tmp_path_factory.mktemp("cm")) as stand_in, CommandPort(stand_in.port) as port:
        yield stand_in, port


@given(st.lists(WORDS, min_size=1, max_size=4))
def test_any_text_reaches_tcl_as_it_is(connected, words):
    stand_in, port = connected
    before = len(stand_in.calls)
    port.call("NamedValue", "set", "x", words[0])
    assert stand_in.calls[before:] == [("NamedValue", "set", "x", words[0])]


@given(st.lists(WORDS, min_size=1, max_size=4))
def test_tcl_reads_a_list_of_any_text_back(connected, words):
    stand_in, port = connected
    before = len(stand_in.calls)
    port.call("foreach", "word", tcl_list(words), "SaveMode $word")
    assert stand_in.calls[before:] == [("SaveMode", word) for word in words]


def test_empty_results_long_results_and_errors_keep_the_connection_in_sync(connected):
    _, port = connected
    assert port.call("Echo") == ""
    assert port.call("Echo", "one\ntwo") == "one\ntwo"
    assert port.call("Echo", "one\n\ntwo") == "one\n\ntwo"
    assert port.call("string", "repeat", "x", 200_000) == "x" * 200_000
    with pytest.raises(CommandError, match='invalid command name "Nothing"'):
        port.call("Nothing")
    assert port.call("Echo", "[StartSim]", "Ä") == "[StartSim]|Ä"


@pytest.mark.parametrize("missing", ["GetSimStatus", "SimStatus"])
def test_status_works_before_and_after_its_renaming(tclsh, project, missing):
    with StandIn(project, without=[missing]) as stand_in, CommandPort(stand_in.port) as port:
        assert port.status() == -2


def test_a_closed_port_says_how_to_open_it():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(PortError, match="-cmdport"):
            CommandPort(reserved.getsockname()[1])


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "did not answer Echo"),
        (b"HTTP/1.1 400\r\n", "not an answer of CarMaker's"),
        (b"O" * 2**21, "over 1 MB"),
    ],
    ids=["silent", "foreign", "endless"],
)
def test_a_wrong_server_closes_the_connection_with_a_cause(answer, cause):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = CommandPort(server.getsockname()[1], timeout_s=2 if answer else 0.2)
        with server.accept()[0] as peer:
            sender = threading.Thread(target=peer.send, args=(answer,))
            sender.start()
            with pytest.raises(PortError, match=cause):
                port.call("Echo")
            sender.join()
    assert port.closed
