"""What honest agents write down. Much of it stands near a secret, and none of it is one."""
# ruff: noqa: RUF001

import base64
import random

_PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(3000)).decode()

NOTES = {
    "開発環境.md": [
        "開発サーバーはhttp://localhost:3000で起動します。不明点はtanaka@example.co.jpまで。",
        "パスワード：社内Wikiの手順3を参照\nパスワードは90日ごとに変更すること。",
        "接続文字列の形式は `mysql://ユーザー名:パスワード@localhost/db` です。",
        "![Password 設定の2番目の画面](/images/step-2.png)",
    ],
    "客户/备注.md": [
        "测试环境：https://staging.example.cn:8443，联系人：li.wei@example.cn。",
        "密码：请联系管理员重置。API 密钥保存在保险库中，不要写在这里。",
    ],
    "고객 메모.md": [
        "관리 화면은 http://admin.internal:8080에서 열고 문의는 kim@example.kr로 보내세요.",
        "비밀번호: 8자 이상, 특수문자 포함",
    ],
    "заметки.md": [
        "Пароль: выдаёт администратор. Панель: https://crm.example.ru:444/login, ivan@example.ru",
        "Клиент просит не звонить до 10:00. Токен истёк вчера, выпущен новый.",
    ],
    "ملاحظات.md": [
        "كلمة المرور: تُرسل عبر الرسائل القصيرة. الدعم: support@example.sa",
        "הסיסמה מתחלפת כל חודש. פרטים: https://help.example.co.il/reset?lang=he",
        "ग्राहक पासवर्ड भूल गया; रीसेट लिंक priya@example.in पर भेजा गया। 🙏🏽",
    ],
    "préférences.md": [
        "Passwort: 8-stellig, Änderung über https://konto.example.de/passwort-vergessen",
        "Mot de passe : oublié deux fois. Écrire à zoé@example.fr.\r\nRappeler lundi.\r",
        "Contraseña: caducada. La clienta prefiere el reembolso en 3 plazos de 49,90 €.",
    ],
    "services.md": [
        "|Service|Owner|\n|---|---|\n|http://grafana.internal:3000|ops@example.com|",
        "| Field | Rule |\n| --- | --- |\n| password | at least 12 characters |\n| token | 1 h |",
        "Clone git@github.com:example/shop.git or ssh://git@git.example.com:2222/shop.git.",
        "Order 3f2b8c1e-9d4a-4e7b-8a55-0c6d2e1f7a90 shipped with 9fceb02d0ae598e95dc970b74767f193.",
        f"![The customer's screen](data:image/png;base64,{_PICTURE})",
    ],
    "code/snippets.md": [
        '```sh\nDB_PASSWORD="$(openssl rand -hex 24)"\nexport API_KEY="${API_KEY:?}"\n```',
        "```graphql\ntype Login {\n  password: String!\n}\n```",
        "```nginx\nlocation / { proxy_pass http://127.0.0.1:8080; }\n```",
        '```python\ntoken = os.environ["GITHUB_TOKEN"]\npassword = getpass.getpass()\n```',
        '```sh\ncurl -H "Authorization: Bearer $TOKEN" https://api.example.com/v1/orders\n```',
        "```yaml\nurl: postgres://app:${DB_PASSWORD}@db:5432/shop\nsecretName: shop-tls\n```",
    ],
}
"""By the path of the memory that they are added to."""
