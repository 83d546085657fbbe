// The array at run time: actors that exchange tokens over channels, under the rules of aie/engine.py.
//
// Those rules are `arrival`, `take`, `room` and `send` here, `cross` and the packet switches in transport.cpp, and
// `grant` in coroutines.cpp. They are stated again so that they are inlined into the kernels' accesses. The Python
// engine, even compiled and without data, takes two to three times as long for a GRU as this runtime does with all of
// the kernels' work. Nor could it time a recorded trace, since the times decide a merge's order, and so the values.
// tests/adf/test_adf_runtime.py holds the two to the same cycles.
//
// Every actor is a coroutine with its own clock. It runs until it needs a token, or room for one, that does not
// exist yet, and then hands over to the next one that can move.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <string>
#include <utility>
#include <vector>

using Int = int64_t;
using Bytes = std::vector<char>;

// machine.py has the same names in the same order.
enum Role : Int { Core, Feed, Drain, ToMemory, FromMemory, Merge, Split };
enum State : Int { Running, NeedsToken, NeedsRoom, NeedsHost, NeedsGrant, Finished, Paused };
enum Fault : Int { None, OutOfRange, Misaligned, Crash, Endless, Aborted, Flood, LockMisuse, Late, Surplus, NotANumber };
enum Link : Int { Stream, Cascade, Buffer, Parameter };

struct Actor;
struct Array;
struct Kernel;
struct Reader;

struct Token {
    Int sent = 0;
    // The cycle from which every reader has room for the token that will take this place.
    Int room = 0;
    uint32_t word = 0, last = 0;
};

struct Channel {
    Int written, mask, next_send = 0;
    // No reader is full before `written` gets here.
    Int limit = 0;
    Token* ring;
    Reader *waiting = nullptr, *full = nullptr;
    Actor* writer;
    Int cause, payload_bytes;
    std::vector<Reader*> readers;
    std::vector<Token> tokens;
    Bytes payloads;
    char* payload(Int token) { return payloads.data() + (token & mask) * payload_bytes; }
};

struct Reader {
    Channel* channel;
    Actor* actor;
    Int latency, credit, capacity, number, taken = 0;
    Reader* next_waiting = nullptr;
    uint32_t last = 0;
};

// A word at a port to the fabric. Before it crosses, `cycle` is the earliest time; afterwards the actual one.
struct Word {
    Int cycle;
    uint32_t value, last : 1, idle_beats : 31;
};

struct Span {
    char* start;
    Int bytes;
};

// What a compiled source file exports; see statics.py.
enum Storage : Int { Constant, Variable, HoldsAddresses };
struct Library {
    struct Global { char* initial; Int bytes; Storage storage; };
    Int global_count, jump_count;
    const Global* globals;
    void (*construct)();
};

// One tile's own copy of a source file's statics, and its count of each jump between blocks.
struct Instance {
    const Library* library;
    std::vector<char*> statics;
    std::vector<Int> counts;
    bool constructed = false;
};

struct Argument {
    void* data;
    uintptr_t port;
    unsigned bytes, margin_bytes;
};

struct Port {
    // An input's tokens come from `reader`, and an output's go to `channel`. A buffer uses the other for its free halves.
    Reader* reader;
    Channel* channel;
    Actor* actor;
    Link link;
    bool is_input, asynchronous;
    Int bytes, margin_bytes, cycles, packet_id;
    bool held = false, given = false;
    Int uses = 0;
    char* halves[2] = {};
    std::deque<Bytes> values;
    std::vector<Port*> followers;
};

struct Tally {
    Int count = 0, least = 0, most = 0;
    void add(Int cycles) { least = count++ ? std::min(least, cycles) : cycles, most = std::max(most, cycles); }
};

struct Kernel {
    Instance* instance;
    void* (*create)();
    void (*call)(const Argument*, void*);
    Int number, repetitions, cycles_before, cycles_after, stretch;
    void* object = nullptr;
    std::vector<Port*> ports;
    std::vector<Argument> arguments;
    std::vector<Bytes> constructor_arguments;
    // A kernel that seldom or never returns is timed by the laps of its outermost loop.
    Tally calls, laps;
    Int lap_start = 0;
};

struct Actor {
    // Instrumented code reaches these by their offsets; see ir_helpers.py.
    Int clock = 0, deadline = 0, offset = 0;
    unsigned modes[2] = {};
    char** statics = nullptr;
    Int* counts = nullptr;
    // The current kernel's estimated cycles count `stretch` 256ths each. `fraction` is what the clock has not yet taken.
    Int stretch = 256, fraction = 0;

    void* stack_pointer;
    Actor* next_ready = nullptr;
    Array* array;
    State state = Running;
    Int waits_on = -1, stalls[4] = {};
    Role role;
    Int number, iterations = 0;
    std::vector<Reader*> readers;
    std::vector<Channel*> channels;

    // A core.
    Kernel* current = nullptr;
    std::vector<Kernel*> kernels;
    std::vector<Span> memory, freed;
    std::deque<Instance> instances;
    Int tile = 0, held_bytes = 0;
    // A port to the fabric, whose period is a fraction of cycles.
    std::vector<Word> words;
    Int beat_words = 1, numerator = 1, denominator = 1, crossed = 0, previous = -1;
    bool closed = false, repeats = false;
    // A DMA adds this header or, if there is any, drops one. For a split, each bit is a branch that drops them.
    // `gap` follows each packet, or a core's iteration.
    Int header = -1, gap = 0;
};

// The graph as a controller: values of so many bytes go in and come out, a step at a time.
struct Loop {
    Actor *feed = nullptr, *drain = nullptr;
    Int input_bytes, input_is_float, output_bytes, output_is_float, outputs, period, bound;
    Int offered = 0, least_latency = INT64_MAX, most_latency = 0, latest_result = 0;
    uint32_t partial_word = 0, partial_bytes = 0;
    std::vector<double> waiting;
    size_t next = 0;
};

struct Array {
    Actor *first_ready = nullptr, *last_ready = nullptr;
    void* host_stack_pointer = nullptr;
    Int lock_cycles, patience_cycles, most_words;
    Int iterations_wanted = 0, pause_cycle = INT64_MAX, last_progress = 0;
    struct { Int kind = None, actor = 0, kernel = 0, site = -1, numbers[3] = {}; } fault;
    std::deque<Actor> actors;
    std::vector<Actor*> merges;
    std::deque<Channel> channels;
    std::deque<Reader> readers;
    std::deque<Kernel> kernels;
    std::deque<Port> ports;
    std::vector<void*> allocations, stacks;
    std::string printed;
    Loop loop;
};

// coroutines.cpp
extern thread_local Actor* running __attribute__((tls_model("initial-exec")));
extern "C" void twin_switch(void** from, void* to);
void start_coroutine(Actor& actor, void (*body)(Actor&));
void free_stack(void* stack);
void catch_crashes();
[[noreturn]] void fail(Fault kind, Int site = -1, Int a = 0, Int b = 0, Int c = 0);
void return_to_host(Actor& actor);

inline void wake(Actor& actor) {
    Array& array = *actor.array;
    actor.state = Running;
    actor.next_ready = nullptr;
    (array.first_ready ? array.last_ready->next_ready : array.first_ready) = &actor;
    array.last_ready = &actor;
}

Actor* next_actor(Array& array);
void suspend(Actor& actor, State state, Int waits_on = -1);

// The cycle at which the reader's next token has arrived.
inline Int arrival(Reader& reader) {
    Channel& channel = *reader.channel;
    if (reader.taken == channel.written) {
        reader.next_waiting = channel.waiting;
        channel.waiting = &reader;
        suspend(*reader.actor, NeedsToken, reader.number);
    }
    return channel.ring[reader.taken & channel.mask].sent + reader.latency;
}

inline uint32_t take(Reader& reader, Int cycle) {
    Channel& channel = *reader.channel;
    const Token& token = channel.ring[reader.taken & channel.mask];
    Int& room = channel.ring[(reader.taken + reader.capacity) & channel.mask].room;
    room = std::max(room, cycle + reader.credit);
    reader.taken++;
    reader.last = token.last;
    if (channel.full == &reader) channel.full = nullptr, wake(*channel.writer);
    return token.word;
}

void wait_for_room(Channel& channel);

// The cycle from which every reader has room for one more token.
inline Int room(Channel& channel) {
    if (channel.written >= channel.limit) wait_for_room(channel);
    return channel.ring[channel.written & channel.mask].room;
}

// A channel moves one token a cycle.
inline void send(Channel& channel, Int cycle, uint32_t word = 0, bool last = false) {
    Token& token = channel.ring[channel.written++ & channel.mask];
    token.sent = std::max(cycle, channel.next_send), token.word = word, token.last = last;
    channel.next_send = token.sent + 1;
    for (; channel.waiting; channel.waiting = channel.waiting->next_waiting) wake(*channel.waiting->actor);
}

// An access lies `offset` cycles into its block. A wait stalls the whole core. Returns when the access happens.
inline Int stall_until(Actor& actor, Int cycle, Int cause) {
    Int stall = std::max<Int>(cycle - actor.clock - actor.offset, 0);
    actor.stalls[cause] += stall;
    return (actor.clock += stall) + actor.offset;
}

// transport.cpp
void run_transport(Actor& actor);
// cores.cpp
void run_core(Actor& core);
char* allocate(Actor& core, Int bytes);
extern "C" void twin_pause(Actor* core, Int site);
