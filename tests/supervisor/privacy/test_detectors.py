"""A model-labelled sample. The values are made up, or are examples that card networks and python-stdnum publish."""

import random
import re

import pytest
from stdnum import luhn

from pepe.supervisor.config.values import PACKS
from pepe.supervisor.privacy import national_ids
from pepe.supervisor.privacy.redactor import Redactor
from pepe.supervisor.privacy.settings import Settings
from pepe.supervisor.privacy.texts import Kind
from pepe.supervisor.privacy.vault import Vault

# «LABEL:value» marks what must be masked.
DEFAULT = r"""
Write to «EMAIL:ann.lee+shop@mail.example.co.uk».
<«EMAIL:O'Neil@Example.COM»>, b'«EMAIL:joão@exemplo.com.br»'
请发到«EMAIL:li@example.cn»谢谢
https://example.com/?to=«EMAIL:ann%40example.com»&next=%2F%3Fe%3D«EMAIL:bob%2540example.com»
{"to": "line\n«EMAIL:ann\u0040example.com»\t", "cc": "«EMAIL:jo\u00e3o@example.com»"}
<a>«EMAIL:ann&#64;example.com»</a> «EMAIL:ａｎｎ＠ｅｘａｍｐｌｅ．ｃｏｍ» invoices/«EMAIL:bob@example.com».pdf
«PHONE:+351 912 345 678», «PHONE:+44 (0)20 7946 0958» or «PHONE:+14155552671».
(«PHONE:+55 (11) 91234-5678») «PHONE:(+351) 213 456 789» «PHONE:+1.415.555.2672», «PHONE:0049 30 901820»
tel:«PHONE:%2B14155552671» wa.me/«PHONE:5511912345678»
«PHONE:(415) 555-2671», «PHONE:415.555.2672», «PHONE:1-415-555-2673» and «PHONE:(555) 123-4567»x12
room 12 «PHONE:415-555-2671» 24 hours («PHONE:415 555 2674»)
«PHONE:(11) 91234-5678» «PHONE:21 9 8765-4321», «PHONE:11 3456-7890»
my phone is «PHONE:4155552671», {"homePhone": «PHONE:11912345678»}
«PHONE:415‑555‑2671» «PHONE:＋８１ ９０ １２３４ ５６７８» «PHONE:+٢٠ ١٠٠ ١٢٣ ٤٥٦٧»
«CARD:4111 1111 1111 1111» 12/28 123, «CARD:5555-5555-5555-4444», «CARD:378282246310005»
«CARD:4111 1111 1111 1111» «CARD:3782 822463 10005» «CARD:6011.1111.1111.1117» «CARD:2223003122003222».
«CARD:４１１１１１１１１１１１１１１１» ?card=«CARD:5555%205555%205555%204444»
"«CARD:4012\u00a08888\u00a08888\u00a01881»"
«IBAN:GB82 WEST 1234 5698 7654 32» is mine, «IBAN:de89370400440532013000» too.
IBAN:«IBAN:PT50 0002 0123 1234 5678 9015 4» «IBAN:BE68-5390-0754-7034» then more
«CPF:390.533.447-05», cpf_«CPF:52998224725».pdf, «CPF:111 444 777 35»
«CNPJ:16.727.230/0001-97» «CNPJ:12.ABC.345/01DE-35» «CNPJ:11222333000181»
«EMAIL:mary.o'brien@example.com», «EMAIL:n'golo@example.fr», mail to'«EMAIL:ann@example.com»'
CPF«CPF:52998224725» SSN«SSN:536904399» Visa«CARD:4111111111111111» IBAN«IBAN:DE89370400440532013000»
phones of the people who are to be told of this at once: «PHONE:(415) 555-2671», «PHONE:2125550187»
tel«PHONE:4155552671» or «PHONE:+1-415-555-2672»ext5
«PHONE:415-555-2671»/«PHONE:415-555-2672» «CARD:4111111111111111»-12/28
«CPF:52998224725».0,«CARD:4111111111111111».0
«SSN:536-90-4399», SSN «SSN:536 90 4398», «ITIN:912-90-3456», EIN: «EIN:91-1144442»
"""
OTHER = r"""
pt NIF «NIF:501 964 843», «NIF:PT123456789», «CC:00000000 0 ZZ4», «PHONE:912 345 678»
es «DNI:54362315-K», «NIE:X2482300W», «PHONE:612 34 56 78», «PHONE:612 345 679»
uk «NHS:943 476 5919», UTR «UTR:1955839661», «PHONE:020 7946 0958», «PHONE:07400 123456»
fr «NIR:2 95 10 99 126 111 93», «PHONE:06 12 34 56 78», «PHONE:01.23.45.67.89»
de «IDNR:36 574 261 809», «PHONE:01512 3456789»
it «CF:RCCMNL83S18D969H», «PHONE:312 345 6789»
nl BSN «BSN:1112.22.333», «PHONE:06 12345678»
ca «SIN:123-456-782», «PHONE:(506) 234-5678»
in «AADHAAR:2341 2341 2346», «PAN:ACUPA7085R», «PHONE:81234 56789»
mx «CURP:BOXW310820HNERXN09», «PHONE:222 123 4567»
"""
HARMLESS = r"""
Sent on Friday 2026-12-25 at 14:05 (UTC). Sent Friday 2026-12-25 14:05 UTC. Call on 2026-12-25 14:05 or 25/12/2026 10
2026-12-25T14:05:33.123456+01:00 20261225140533 1798207533 1798207533123 1798207533123456789 12.25.2026
/srv/run-4155552671/projects/default/agents/assistant workspace/results/result-18f3a9c4155552671ab.txt
v1.22.333 10.0.19045.3803 192.168.100.200 212.168.10.100:8080 2001:db8::8a2e:370:7334 00:11:22:33:44:55
550e8400-e29b-41d4-a716-446655440000 41111111-1111-1111-1111-111111111111 de89370400440532013001
da39a3ee5e6b4b0d3255bfef95601890afd80709 a4111111111111111f 0.4111111111111111 3.14159265358979
react@18.2.0 lib@1.0.0-beta.rc icon@2x.png git@github.com:a/b.git getty@tty1.service @pytest.mark.anyio +@app.command
a @ b.T, user@localhost, @@ -4155,552 +2671,12 @@
order 4155552671, id=536904399, 2147483647, 4294967296, ports 32768-60999, ISBN 978-3-16-148410-0
4111 1111 1111 1112, 1234 5678 9012 3452, 390.533.447-06, 111.111.111-11, 000-12-3456, GB82 WEST 1234 5698 7654 33
$1,234,567.89, R$ 1.234.567,89, 250 000 000, +12.3456789, +44.2071838750, -8.6291053, x+1234567, 0012345678901
+316 -454 -193, 52998224725.05, +49.428735 -6.805477, h * 69069 + 907133923
12 34 56 78 90 12 34, 1.234 5.678 9.012, [415, 555, 2671], 1920x1080, 100%25 done
"""
MARK = re.compile(r"«(\w+):(.*?)»")


def masked(text, packs=Settings.packs):
    [result] = Redactor(Settings(packs), Vault()).mask([(Kind.OUTSIDE, text)])
    return re.sub(r"_\d+\]", "]", result)


@pytest.mark.parametrize("line", DEFAULT.strip().splitlines())
@pytest.mark.parametrize("space", [" ", "\u00a0", "\u202f"])
def test_the_default_packs_find_values_as_people_write_them(line, space):
    line = line.replace(" ", space)
    assert masked(MARK.sub(r"\2", line)) == MARK.sub(r"[\1]", line)


@pytest.mark.parametrize("line", OTHER.strip().splitlines())
def test_a_countrys_pack_finds_its_ids_and_phones(line):
    assert masked(MARK.sub(r"\2", line), [line[:2]]) == MARK.sub(r"[\1]", line)


@pytest.mark.parametrize("line", HARMLESS.strip().splitlines())
def test_code_times_versions_hashes_and_ids_are_left_alone(line):
    assert masked(line) == line


@pytest.mark.parametrize("line", HARMLESS.strip().splitlines()[:3])
def test_no_pack_takes_pepes_own_times_and_paths_for_values(line):
    assert masked(line, PACKS) == line


@pytest.mark.parametrize("mark", [",", ";", "\t", " | "])
@pytest.mark.parametrize("before", ["", "```csv\n", "Customers, by name\r\n\r\n"])
def test_a_column_is_known_by_its_heading(before, mark):
    name = '"Lee, Ann Margaret of the long name that goes on and on"'
    table = f"{before}name{mark}phone{mark}order\n{name}{mark}4155552671{mark}2125550187\n"
    assert masked(table) == table.replace("4155552671", "[PHONE]")
    assert masked(table.replace("phone", "item")).count("4155552671") == 1


def test_any_cell_of_a_row_that_does_not_fit_the_headings_may_be_that_column():
    table = "name,phone\nLee, Ann Margaret of the long name that goes on and on,4155552671\n"
    assert masked(table) == table.replace("4155552671", "[PHONE]")


@pytest.mark.parametrize("size", [11, 14, 16])
def test_ids_in_a_column_that_pass_a_check_by_chance_are_left_alone(size):
    draw = random.Random(1).randrange
    ids = [draw(4 * 10 ** (size - 1), 5 * 10 ** (size - 1)) for _ in range(300)]
    table = "".join(f"{at},{id_},sent\n" for at, id_ in enumerate(ids))
    assert masked(table) == table
    assert "[" in masked(" ".join(map(str, ids)))
    assert "[" in masked(f"row,cpf or cnpj or card,state\n{table}")


def test_a_column_of_real_values_is_masked_without_a_heading_and_below_one_of_ids():
    ids = "".join(f"{4000000000000001 + at * 1000}\n" for at in range(20))
    cards = "".join(
        f"{start}{luhn.calc_check_digit(str(start))}\n" for start in range(411111111111100, 411111111111120)
    )
    assert masked(f"{ids}\n{cards}").endswith("\n\n" + "[CARD]\n" * 20)


def test_every_pack_that_the_config_takes_exists():
    assert set(PACKS) == {"intl", *national_ids.BY_PACK}


@pytest.mark.parametrize("unit", ["a", "1", "1 ", "a.", "a@", "@a.", "1-", "+1", "(", "\\", "[A", "%25", "AB12 ", "…"])
def test_text_that_would_make_a_pattern_backtrack_is_scanned(unit):
    """At this length a quadratic pattern runs into the suite's time limit."""
    text = unit * (300_000 // len(unit) if len(unit) == 1 and unit != "…" else 3000)
    assert masked(text) == text
