-- Version 1 kept a draft and its attached files as one text, which each key wrote again. migrations.rs moves them here,
-- and parses each message into parts.
ALTER TABLE drafts RENAME TO drafts_1;

-- Files and other long data, each written once however many parts and drafts name it.
CREATE TABLE blobs (
    serial INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    digest TEXT NOT NULL, -- SHA-256, in hexadecimal
    data   BLOB NOT NULL,
    UNIQUE (serial, digest)
) STRICT;

-- The typed parts of each message that is not plain text. A new kind of part needs no new column.
CREATE TABLE parts (
    message  INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    position INTEGER NOT NULL,
    start    INTEGER NOT NULL, -- the byte of the message's text at which this part's begins
    part     TEXT NOT NULL,    -- JSON: its type, and what else that type has, such as a file's name
    digest   TEXT,             -- of its data in `blobs`, if it has any
    PRIMARY KEY (message, position)
) STRICT, WITHOUT ROWID;

-- One row for each chat that had the conversation open, so that none overwrites another's words.
CREATE TABLE drafts (
    serial   INTEGER NOT NULL REFERENCES conversations ON DELETE CASCADE,
    author   TEXT NOT NULL,
    messages TEXT NOT NULL, -- a JSON array: the queued messages, then the one being written
    PRIMARY KEY (serial, author)
) STRICT;

-- What a conversation was last held with. It is apart from `conversations`, whose rows change with every key.
CREATE TABLE settings (
    serial   INTEGER PRIMARY KEY REFERENCES conversations ON DELETE CASCADE,
    model    TEXT,
    sampling TEXT,
    system   TEXT NOT NULL
) STRICT;
INSERT INTO settings (serial, model, system) SELECT serial, model, system FROM conversations;
ALTER TABLE conversations DROP COLUMN model;
ALTER TABLE conversations DROP COLUMN system;

-- A row for each deletion whose text may still be somewhere in the file.
CREATE TABLE pending_wipes (number INTEGER PRIMARY KEY AUTOINCREMENT) STRICT;
