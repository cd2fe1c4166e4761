-- Released: change the schema by adding a file to MIGRATIONS, never by editing this one. docs/formats.md explains it.

CREATE TABLE conversations (
    serial  INTEGER PRIMARY KEY,
    id      TEXT NOT NULL UNIQUE,
    created TEXT NOT NULL,
    updated INTEGER NOT NULL, -- microseconds since 1970
    name    TEXT,             -- the title that the user gave
    opening TEXT NOT NULL,    -- the title otherwise
    model   TEXT,
    current TEXT,             -- the last message of the branch in view
    system  TEXT NOT NULL
) STRICT;
CREATE INDEX conversations_by_age ON conversations (updated);

CREATE TABLE messages (
    key      INTEGER PRIMARY KEY, -- the conversation's serial << 24 | 1, 2, ... in the order of writing
    serial   INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    id       TEXT NOT NULL,
    parent   TEXT,
    created  TEXT NOT NULL,
    role     TEXT NOT NULL,
    -- From here to `system`, null unless a model wrote the message.
    model    TEXT,
    weights  TEXT,
    seed     INTEGER,
    finish   TEXT,
    sampling TEXT,
    picked   TEXT,
    system   TEXT,
    settled  INTEGER NOT NULL,    -- the text of the tokens from this one on is not yet in `content`
    content  TEXT NOT NULL,
    UNIQUE (serial, id)
) STRICT;
CREATE INDEX unfinished_replies ON messages (key) WHERE model IS NOT NULL AND finish IS NULL;

CREATE TABLE tokens (
    message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    first   INTEGER NOT NULL,
    count   INTEGER NOT NULL,
    data    BLOB NOT NULL,
    PRIMARY KEY (message, first)
) STRICT;

-- One row for each chat that had the conversation open, so that none overwrites another's words.
CREATE TABLE drafts (
    serial INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    author TEXT NOT NULL,
    queue  TEXT NOT NULL, -- a JSON array of the messages that waited for the model
    text   TEXT NOT NULL,
    PRIMARY KEY (serial, author)
) STRICT;

-- A row for each message, under its key, and for each name, under its conversation's serial << 24.
CREATE VIRTUAL TABLE words USING fts5 (
    text, content = '', columnsize = 0, prefix = '1 2 3', tokenize = 'unicode61 remove_diacritics 2'
);
