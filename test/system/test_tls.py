"""TLS, ended in front of a plain broker so that each test can choose the certificate.

test_auth.py has a broker's own TLS.
"""

import os
import socket
import ssl
from contextlib import ExitStack

import pytest
from psycopg import errors

from kit.polling import poll
from kit.secrets import server_context, tls_front, web_server

LOOPBACK = "IP:127.0.0.1"
READ = "SELECT convert_from(payload, 'UTF8') FROM pulsar.read(%s)"


@pytest.fixture
def ca(files):
    return files.certificate("ca")


@pytest.fixture
def identity(files, ca):
    return files.certificate("server", ca, LOOPBACK)


@pytest.fixture
def front(broker):
    """front(identity or context) gives the URL and the admin URL."""
    with ExitStack() as stack:

        def front(context, host="127.0.0.1", port=broker.port):
            if not isinstance(context, ssl.SSLContext):
                context = server_context(context)
            binary, web = (
                stack.enter_context(tls_front(context, p)) for p in (port, broker.port + 2)
            )
            return f"pulsar+ssl://{host}:{binary}", f"https://{host}:{web}"

        yield front


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_more_than_any_buffer_holds_goes_both_ways(db, front, ca, identity, topic, version):
    context = server_context(identity)
    context.maximum_version = version
    db.connect(*front(context), tls_ca_file=ca.public)
    db.create_topic(topic)
    sent = [os.urandom(size) for size in (1, 16384, 4_000_000, 131072, 4_000_000, 2)]
    for payload in sent:
        db.sql("SELECT pulsar.publish(%s, %s::bytea)", topic, payload)

    db.foreign_table("backlog", "_payload bytea", topic=topic, subscription="s")
    assert db.column("TABLE backlog") == sent
    taken = []
    take = "SELECT * FROM pulsar.consume(NULL::backlog)"
    poll(lambda: taken.extend(db.column(take)) or len(taken) == len(sent))
    assert taken == sent


def test_a_name_and_an_intermediate_ca(db, front, files, ca):
    intermediate = files.certificate("intermediate", ca)
    leaf = files.certificate("leaf", intermediate, "DNS:localhost")
    files.write(leaf.public.name, leaf.public.read_text() + intermediate.public.read_text())
    context, names = server_context(leaf), []
    context.sni_callback = lambda _, name, __: names.append(name)
    urls = front(context, "localhost")

    db.connect(*urls, tls_ca_file=ca.public)
    # As Windows would save it.
    saved = "\ufeff" + intermediate.public.read_text().replace("\n", "\r\n")
    db.connect(*urls, tls_ca_file=files.write("saved.crt", saved))
    assert set(names) == {"localhost"}


def test_a_chain_to_a_system_ca(server_with, broker, front, files, ca, topic):
    """OpenSSL takes SSL_CERT_FILE for the system's authorities."""
    db = server_with(SSL_CERT_FILE=ca.public)
    intermediate = files.certificate("intermediate", ca)
    leaf = files.certificate("leaf", intermediate, LOOPBACK)
    files.write(leaf.public.name, leaf.public.read_text() + intermediate.public.read_text())
    url, admin_url = front(leaf)

    db.connect(url, admin_url)
    db.create_topic(topic)
    db.sql("SELECT pulsar.publish(%s, 'hello'::text)", topic)
    assert db.column(READ, topic) == ["hello"]

    # A file of authorities takes the place of the system's.
    for urls in [url], [broker.url, admin_url]:
        with pytest.raises(errors.ConnectionFailure, match="unable to get local issuer"):
            db.connect(*urls, tls_ca_file=files.certificate("other").public)


def test_each_wrong_certificate_has_its_message(db, broker, front, files, ca, identity):
    other = files.certificate("other")
    url, admin_url = front(identity)
    misnamed, misnamed_admin = front(files.certificate("misnamed", ca, "DNS:broker.invalid"))
    expired, expired_admin = front(files.expire(identity, ca))
    by_name = url.replace("127.0.0.1", "localhost")

    for urls, trusted, message in [
        ([url], None, "is not trusted: unable to get local issuer"),
        ([url], other.public, "is not trusted: unable to get local issuer"),
        ([expired], ca.public, "is not trusted: certificate has expired"),
        ([broker.url, expired_admin], ca.public, "certificate has expired"),
        ([misnamed], ca.public, "is for another host name"),
        ([by_name], ca.public, "is for another host name"),
        ([broker.url, admin_url], None, "certificate problem: unable to get local issuer"),
        ([broker.url, admin_url], other.public, "certificate problem: unable to get local issuer"),
        ([broker.url, misnamed_admin], ca.public, "matches target host name"),
        ([broker.url.replace("pulsar", "pulsar+ssl")], ca.public, "No TLS handshake with"),
    ]:
        with pytest.raises(errors.ConnectionFailure, match=message):
            db.connect(*urls, tls_ca_file=trusted)


def test_each_wrong_file_has_its_message(db, front, files, ca, identity):
    url, _ = front(identity)
    os.mkfifo(files.directory / "pipe")
    good = {"tls_ca_file": ca.public, "tls_cert_file": ca.public, "tls_key_file": ca.private}

    for option, path, message in [
        ("tls_ca_file", files.directory / "missing", "read tls_ca_file: No such file"),
        ("tls_ca_file", files.directory / "pipe", "not a regular file"),
        ("tls_ca_file", files.write("large", "x" * 2**21), "larger than 1 MB"),
        ("tls_ca_file", ca.private, "no usable certificate"),
        ("tls_cert_file", files.write("empty", ""), "no usable certificate"),
        ("tls_key_file", ca.public, "no unencrypted private key"),
        ("tls_key_file", identity.private, "does not hold the key of tls_cert_file"),
        ("token_file", files.write("blank", "\n"), "holds no token: it is empty"),
        ("token_file", ca.private, "one word of printable ASCII"),
    ]:
        with pytest.raises(errors.ConfigFileError, match=message):
            db.connect(url, **(good | {option: path}))


def test_messages_wait_for_the_right_ca(db, front, files, ca, identity, topic):
    trusted = files.write("trusted.crt", ca.public)
    db.connect(*front(identity), tls_ca_file=trusted)
    db.create_topic(topic)

    files.write("trusted.crt", files.certificate("other").public)
    db.sql("SELECT pulsar.publish(%s, 'waited'::text)", topic)
    poll(lambda: "is not trusted" in db.last_error())
    files.write("trusted.crt", ca.public)
    db.flush()
    assert db.column(READ, topic) == ["waited"]


def test_a_cut_connection_loses_nothing(db, front, proxy, ca, identity, topic, outside):
    db.connect(*front(identity, port=proxy.port), tls_ca_file=ca.public)
    db.create_topic(topic)
    publish = "SELECT pulsar.publish(%s, n::text::bytea) FROM generate_series(%s, %s) n"
    db.sql(publish, topic, 1, 1)
    db.flush()

    proxy.hold("replies")
    db.sql(publish, topic, 2, 2000)
    poll(lambda: proxy.is_holding("replies"))
    proxy.cut()
    proxy.release()
    db.flush()
    assert [int(message.data()) for message in outside.read(topic)] == list(range(1, 2001))


def test_a_silent_peer_holds_up_no_one(db):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"pulsar+ssl://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(errors.ConnectionFailure, match="no answer within connect_timeout"):
            db.connect(url, connect_timeout="200 ms")
        db.sql("SET statement_timeout = '200 ms'")
        with pytest.raises(errors.QueryCanceled):
            db.connect(url, connect_timeout="1 h")


def test_no_redirect_takes_a_token_astray(db, broker, ca, identity):
    strays = []

    def stranger(request):
        strays.append(request)
        return 200, []

    with web_server(stranger) as plain, web_server(stranger, identity) as secure:
        for answer, message in [
            ((307, plain), "redirected to an address without TLS"),
            ((302, secure), "answered HTTP 302"),
            ((307, "/again"), "redirects lead nowhere"),
        ]:
            with (
                web_server(lambda _, answer=answer: answer, identity) as admin_url,
                pytest.raises(errors.ConnectionFailure, match=message),
            ):
                db.connect(broker.url, admin_url, tls_ca_file=ca.public, token="t0ken")
    assert strays == []
