import pytest
from markupsafe import escape

from tiltyard.runs.trackers.redaction import Redactor


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"password": 123456, "apiKey": "a", "HF_TOKEN": "b", "key": "c"}, "***"),
        ({"client_secret_2": "a", "aws_access_key": "b", "accessToken": "c"}, "***"),
        ({"openai_key": "sk-" + "a1" * 12, "wandbKey": "f" * 40}, "***"),
        ({"header": "Authorization: Bearer abc.def"}, "Authorization: Bearer ***"),
        ({"url": "https://me:p@ss@host/v1"}, "https://***@host/v1"),
        (
            {"url": "s3://b/k?region=eu&secret_key=a%2Fb&x=1"},
            "s3://b/k?region=eu&secret_key=***&x=1",
        ),
        ({"command": "./game --api-key abc --fast"}, "./game --api-key *** --fast"),
        ({"command": ["game", "--token", "abc", "-v"]}, ["game", "--token", "***", "-v"]),
        ({"auth": {"user": "a", "more": ["b", None]}}, {"user": "***", "more": ["***", None]}),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_form(given, sent):
    assert Redactor({"env": given}).config == {"env": dict.fromkeys(given, sent)}


def test_what_only_resembles_a_secret_stays():
    config = {"max_tokens": 512, "eos_token": "</s>", "sort_key": "name", "monkey": "yes"}
    config |= {"key_variable": "OPENAI_API_KEY", "use_auth": True, "data": "hf://org/name@main"}
    assert Redactor(config).config == config


def test_a_secret_is_found_in_a_page_and_in_a_message(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "from-the-shell")
    redactor = Redactor({"password": 'a<b>"c"'})
    page = str(escape('KeyError: a<b>"c", after a resume with env.kwargs.token="an old one".'))
    assert redactor.clean(page) == "KeyError: ***, after a resume with env.kwargs.token=***."
    assert redactor.clean("401 for from-the-shell") == "401 for ***"


def test_a_secret_is_found_in_a_traceback_and_under_any_name_if_the_shell_has_it(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_shell")
    monkeypatch.setenv("PWD", "/home/me")
    redactor = Redactor({"login": "hf_shell", "folder": "/home/me"})
    assert redactor.config == {"login": "***", "folder": "/home/me"}
    page = str(escape("""f(password='one', token = "two", h={'api_key': 'three'}) hf_shell"""))
    assert redactor.clean(page) == "f(password=***, token = ***, h={&#39;api_key&#39;: ***}) ***"
