"""The Lua script with which wrk keeps a fixed rate, ends on time, and records every request.

wrk runs it with one connection in each thread, so that a reply belongs to the thread's last request and a thread may
sleep. The arguments are a folder, the number of threads, the seconds, and the rate or 0. The folder has the `request`,
and a file named `stop` there ends a load of 0 seconds. Each thread appends four doubles for each request to `times`:
when its connection was free, and when it was due, sent and answered. The first failure is written to `failure`.
"""

SCRIPT = """
local ffi = require("ffi")
ffi.cdef[[
typedef struct { long seconds, nanoseconds; } moment;
typedef struct { long mutex[16]; double start, tickets, finished, opened, patience; bool is_taken[4096]; } shared;
int clock_gettime(int, moment *);
int clock_nanosleep(int, int, const moment *, moment *);
int pthread_mutex_lock(void *);
int pthread_mutex_unlock(void *);
int prctl(int, unsigned long, unsigned long, unsigned long, unsigned long);
int access(const char *, int);
int pause(void);
int epoll_wait(int, void *, int, int);
int epoll_ctl(int, int, int, void *);
int shutdown(int, int);
void *calloc(size_t, size_t);
void _exit(int);
]]
local C, MONOTONIC, ABSOLUTE, SET_TIMER_SLACK, LONG_IDLE = ffi.C, 1, 1, 29, 1
local EPOLL_CTL_DEL, SHUT_RDWR, LAST_DESCRIPTOR, POLL_SECONDS = 2, 2, 4095, 0.002
local clock, record = ffi.new("moment"), ffi.new("double[4]")
local state, folder, threads, seconds, rate, text, free, due, sent, was_idle, epoll
local records = {}

local function now()
  C.clock_gettime(MONOTONIC, clock)
  return tonumber(clock.seconds) + tonumber(clock.nanoseconds) * 1e-9
end

local function sleep_until(time)
  clock.seconds, clock.nanoseconds = math.floor(time), math.floor(time % 1 * 1e9)
  C.clock_nanosleep(MONOTONIC, ABSOLUTE, clock, nil)
end

local function append(name, data)
  local file = io.open(folder .. "/" .. name, "ab")
  if not (file and file:write(data) and file:close()) then
    io.stderr:write("cannot write to ", folder, "\\n")
    C._exit(1)
  end
end

local function fail(status, body)
  C.pthread_mutex_lock(state)
  append("failure", status .. " " .. body:sub(1, 4096))
  C._exit(0)
end

-- A server may serve nobody else until its client has closed, and wrk closes only once `response` has returned.
-- wrk hides the connection's descriptor, which is the only one in the thread's epoll.
local function hang_up()
  for descriptor = 3, LAST_DESCRIPTOR do
    if C.epoll_ctl(epoll, EPOLL_CTL_DEL, descriptor, nil) == 0 then return C.shutdown(descriptor, SHUT_RDWR) end
  end
end

-- wrk makes each thread's epoll just before it calls the thread's `init`.
local function take_epoll()
  local event = ffi.new("char[16]")
  for descriptor = 3, LAST_DESCRIPTOR do
    if not state.is_taken[descriptor] and C.epoll_wait(descriptor, event, 1, 0) >= 0 then
      state.is_taken[descriptor] = true
      return descriptor
    end
  end
  error("wrk does not use epoll")
end

local function is_closing(headers)
  for name, value in pairs(headers) do
    if name:lower() == "connection" and value:lower():find("close") then return true end
  end
end

-- The requests that open the connections come all at once, and the rate's first ones must not queue behind them.
-- A server may never take some of the connections, so this ends when no reply has come for a while.
local function await_openings(answered)
  C.pthread_mutex_lock(state)
  state.opened, state.patience = state.opened + 1, answered + math.max(1, 2 * (answered - sent))
  while state.start == 0 do
    if state.opened == threads or now() > state.patience then state.start = now() + 2 * POLL_SECONDS end
    C.pthread_mutex_unlock(state)
    sleep_until(now() + POLL_SECONDS)
    C.pthread_mutex_lock(state)
  end
  C.pthread_mutex_unlock(state)
end

local function finish()
  hang_up()
  C.pthread_mutex_lock(state)
  append("times", table.concat(records))
  state.finished = state.finished + 1
  if state.finished == threads then C._exit(0) end
  C.pthread_mutex_unlock(state)
  while true do C.pause() end
end

function setup(thread)
  thread:set("is_checked", address == nil)
  address = address or tonumber(ffi.cast("uintptr_t", C.calloc(1, ffi.sizeof("shared"))))
  thread:set("address", address)
end

function init(args)
  state = ffi.cast("shared *", ffi.cast("uintptr_t", address))
  folder, threads, seconds, rate = args[1], tonumber(args[2]), tonumber(args[3]), tonumber(args[4])
  local file = assert(io.open(folder .. "/request", "rb"))
  text = file:read("*a")
  file:close()
  epoll = take_epoll()
  C.prctl(SET_TIMER_SLACK, 1, 0, 0, 0)
end

function request()
  -- wrk asks the first thread for one request only to check it.
  if is_checked then
    is_checked = false
    return text
  end
  -- A server may close a connection that has been idle for long, and the request is then sent again.
  if sent and not was_idle then fail(0, "") end
  was_idle = not sent and due and due - free > LONG_IDLE
  sent = now()
  return text
end

-- The wait for the next request is here, before wrk reconnects, so that no idle connection blocks a simple server.
function response(status, headers, body)
  local answered = now()
  if status < 200 or status > 299 then fail(status, body) end
  record[0], record[1], record[2], record[3] = free or 0, due or sent, sent, answered
  records[#records + 1] = ffi.string(record, 32)
  if rate > 0 and is_closing(headers) then hang_up() end
  if rate > 0 and not free then await_openings(answered) end

  C.pthread_mutex_lock(state)
  if state.start == 0 then state.start = sent end
  local start, ticket = state.start, state.tickets
  state.tickets = ticket + 1
  C.pthread_mutex_unlock(state)

  free, sent = answered, nil
  if rate > 0 then
    due = start + ticket / rate
    -- A backlog is worked off, but not that of a server which is far behind.
    if ticket / rate >= seconds or answered > start + 1.5 * seconds + 1 then finish() end
    if due > answered then sleep_until(due) end
  elseif seconds > 0 and answered >= start + seconds or seconds == 0 and C.access(folder .. "/stop", 0) == 0 then
    finish()
  end
end
"""
