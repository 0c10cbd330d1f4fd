CREATE TABLE IF NOT EXISTS payouts (payment_id TEXT PRIMARY KEY, status TEXT NOT NULL, stage INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS welcomes (guest_id TEXT PRIMARY KEY, email TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS badges (ticket_id TEXT PRIMARY KEY, guest_id TEXT NOT NULL);

-- Amounts are text, since they can pass 64 bits. A deposit with no muxed id and no memo has an empty customer.
CREATE TABLE IF NOT EXISTS deposits (event_id TEXT PRIMARY KEY, customer TEXT NOT NULL, amount_raw TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS balances (
    holder TEXT, asset TEXT, balance_raw TEXT NOT NULL, ledger BIGINT NOT NULL, PRIMARY KEY (holder, asset)
);
