create table accounts (
    name text primary key,
    balance bigint not null default 0,
    -- The highest fence that has touched the account.
    fence bigint not null
);

create table entries (
    -- The event's id, so that an order is booked once however often it runs.
    id text primary key,
    account text not null references accounts,
    cents bigint not null,
    -- The account's balance after this entry.
    balance bigint not null,
    fence bigint not null
);
