//! One sequence of requests, sent to the lab and to the real server.
