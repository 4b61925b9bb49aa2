"""What is known about secrets, and about words that only resemble them."""

from __future__ import annotations


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# How services begin their tokens. From gitleaks' config/gitleaks.toml (MIT; commit b58d3f1, July 2026), which is
# written for Go and cannot be imported. A service that is missing here is still found by its token's randomness.
PREFIXES = _set("""
    A3- ABIA ABSK ACCA AGE-SECRET-KEY-1 AIza AKCp AKIA ASIA CLOJARS_ EAAA EAAC EAAM EZAK EZTK GR1348941 HRKU- LTAI PMAK-
    SG. api_org_ dapi doo_v1_ dop_v1_ dor_v1_ dp.pt. dt0c01. eyJ fo1_ fm2_ gho_ ghp_ ghr_ ghs_ ghu_ github_pat_ glc_
    glcbt- gldt- glft- gloas- glpat- glptt- glrt- glsa_ hf_ hvb. hvs. lin_api_ npm_ ntn_ ops_eyJ pnu_ pplx- pscale_
    pul- pypi- rk_live_ rk_test_ rubygems_ sgp_ sha256~ shpat_ shpss_ sk- sk_live_ sk_test_ sntrys_ sntryu_ sq0atp-
    xapp- xkeysib- xoxa- xoxb- xoxe- xoxp- xoxr- xoxs-
""") | _set("nvapi- wandb_v1_")  # NVIDIA's and Weights & Biases', which gitleaks lacks

# The letters that follow each letter in English: the commonest 359 pairs, which make up 98% of the pairs in the 9,878
# words of Python 3.11's top-level modules and language reference.
FOLLOWERS = """
    a:bcdfghiklmnprstuvwxy b:abceijloprstuy c:acdehiklmnorstuy d:abcdefilmnoprstuvy e:abcdefghiklmnopqrstuvwxy
    f:acdefilorstuy g:aeghilmnorstu h:aeilmortuy i:abcdefgklmnoprstvxz j:aeou k:aeilnstw l:abcdefiklnopstuvy
    m:abdeilmnopstuy n:acdefghiklmnoprstuvy o:abcdefgiklmnoprstuvwx p:acdefhilnoprstuy q:u r:abcdefgiklmnoprstuvwy
    s:acdefghiklmnoprstuwy t:abcdefhilmnoprstuvwyz u:abcdefgilmnoprst v:aeio w:adehinors x:aceipt y:efilmnprst z:aeio
"""

# The words of a name. One of these gives it away wherever it stands, unless the name ends in a word of ABOUT.
SECRET_WORDS = _set("password passwords passwd pswd passphrase secret secrets credential credentials creds apikey")
# These do so at a name's end.
SECRET_ENDINGS = _set("token pw pwd auth authorization cookie webhook")
# These do so after an OWNER, or in a shell's variable. Otherwise their value must not look like a secret.
DOUBTFUL_ENDINGS = _set("key keys pat pass sig signature salt sas")
OWNERS = _set("""
    access account admin anthropic api app auth aws azure bearer bot client comet db encryption ftp gemini gh git github
    gitlab google hf hub huggingface kaggle license mail master mlflow mysql neptune ngc openai pg private proxy redis
    refresh root s3 session sftp signing slack smtp ssh storage subscription user wandb
""")
ABOUT = _set("""
    arn class count dir env error exception field file filename folder format helper label len length manager method
    mode name names path policy prompt provider required size store stdin type var
""")
# A language model's tokens are no secrets.
VOCABULARY = _set("""
    additional audio begin blank boi bos boundary cls delimiter decoder end eoi eol eos eot eou first generated image
    img input last mask max new next newline num output pad padding patch per placeholder prefix prev sep sos space
    special start stop suffix target text trigger unexpected unk unknown video vision vocab word
""")
# Near one of these, a long run of hexadecimal digits is a digest or an id.
DIGESTS = _set("""
    blob blobs build checksum commit commits container digest etag git hash id md5 oid resolve rev revision sha sha1
    sha256 sha512 snapshot snapshots tree version
""")
# On someone's command line, the options whose values say which job it is.
DESCRIBING = _set("""
    arch backbone backend cfg checkpoint ckpt config data dataset device devices dir dtype exp experiment file folder
    format gpu gpus ids logdir method mode model name optim optimizer out output path precision project resume root
    scheduler seed size split steps strategy task type weights
""")
