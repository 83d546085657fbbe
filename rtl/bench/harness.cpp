// Runs a Verilated kf_bench: makes its clocks, and carries its events and messages.
//
// As a library it is called by twin/cosim/session.py or straight from the models' kernel. With KF_PROGRAM it
// is a process that speaks the same words through two pipes, as the bench itself does under Icarus.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "Vtop.h"
#include "Vtop__Dpi.h"
#if VM_TRACE
#include "verilated_vcd_c.h"
#endif
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

namespace kf {

constexpr uint64_t IDLE_HALF_PERIOD_FS = 2000000, NEVER = ~uint64_t{0};
constexpr int MOST_CLOCKS = 16, EVENT_WORDS = 3, POINT_SHIFT = 40;

// The same arithmetic as kf_bench_clock.sv.
struct Clock {
    uint64_t phase_fs = 0, whole_fs = 0, remainder = 0, denominator = 1, excess = 0, next_rise_fs = 0;
    bool falls = false;  // something uses its falling edges, so they need instants of their own

    void advance() {
        excess += remainder;
        const bool carries = excess >= denominator;
        excess -= carries ? denominator : 0;
        next_rise_fs += whole_fs + carries;
    }
};

class Bench {
public:
    VerilatedContext context;
    std::unique_ptr<Vtop> top;
    Clock clocks[MOST_CLOCKS];
    int clock_count = 0;
    uint64_t origin_fs = 0;
    const int64_t* message = nullptr;
    int64_t message_words = 0;
    int64_t* next_event = nullptr;
    static thread_local Bench* current;

    Bench() {
        current = this;
        context.threads(1);
        // Two-state logic starts at random, so that nothing can rely on a zero that reset does not give.
        context.randReset(2);
        context.randSeed(1);
        context.traceEverOn(VM_TRACE);
        top = std::make_unique<Vtop>(&context, "");
        top->clocks = top->bell = 0;
    }

    // Delivers a message, and runs until the bench asks for the next or half of the buffer is full.
    int64_t exchange(const int64_t* words, int64_t count, int64_t* events, int64_t capacity) {
        current = this;
        Verilated::threadContextp(&context);
        message = words, message_words = count, next_event = events;
        const int64_t* const enough = events + capacity / 2 * EVENT_WORDS;
        if (now_fs == 0) top->eval();
        top->bell = 1;
        top->eval();
        top->bell = 0;
        do {
            if (is_live) next_instant();
            else next_idle_instant();
        } while (!top->asks && next_event < enough && !context.gotFinish());
        report(now_fs - origin_fs, int64_t{KF_WAKE} << POINT_SHIFT, top->has_finished);
        return (next_event - events) / EVENT_WORDS;
    }

    void report(int64_t time_fs, int64_t what, int64_t data) {
        next_event[0] = time_fs, next_event[1] = what, next_event[2] = data;
        next_event += EVENT_WORDS;
    }

#if VM_TRACE
    VerilatedVcdC waves;
    uint64_t first_fs = 0, last_fs = NEVER;
#endif

private:
    uint64_t now_fs = 0, due_fs[MOST_CLOCKS] = {};
    unsigned levels = 0, falling = 0;
    bool is_live = false;

    void evaluate(uint64_t time_fs) {
#if VM_TIMING
        while (top->eventsPending() && top->nextTimeSlot() < time_fs) {
            context.time(top->nextTimeSlot());
            top->eval();
        }
#endif
        context.time(now_fs = time_fs);
        top->clocks = levels;
        top->eval();
#if VM_TRACE
        if (first_fs == 0 || (is_live && now_fs >= origin_fs + first_fs)) waves.dump(now_fs);
        if (is_live && now_fs > origin_fs + last_fs) context.gotFinish(true);
#endif
    }

    // Before the episode, all clocks run at 250 MHz and in phase.
    void next_idle_instant() {
        levels = levels ? 0 : (1u << MOST_CLOCKS) - 1;
        evaluate(now_fs + IDLE_HALF_PERIOD_FS);
        if (origin_fs == 0 || levels) return;
        is_live = true;
        for (int number = 0; number < clock_count; number++) {
            due_fs[number] = clocks[number].next_rise_fs = origin_fs + clocks[number].phase_fs;
            falling |= unsigned{clocks[number].falls || VM_TRACE} << number;
        }
    }

    // A clock whose falling edges nothing uses falls with the next edge of any other, which halves the work.
    void next_instant() {
        uint64_t time_fs = NEVER;
        for (int number = 0; number < clock_count; number++) time_fs = std::min(time_fs, due_fs[number]);
        unsigned due = 0;
        for (int number = 0; number < clock_count; number++) due |= unsigned{due_fs[number] == time_fs} << number;
        const bool rises_again = due & levels & ~falling;
        levels &= falling;
        if (rises_again) {
            top->clocks = levels;
            top->eval();
        }
        levels ^= due;
        for (; due; due &= due - 1) {
            const int number = __builtin_ctz(due);
            Clock& clock = clocks[number];
            if (levels >> number & 1) clock.advance();
            const bool falls_next = (levels & falling) >> number & 1;
            due_fs[number] = falls_next ? time_fs + (clock.next_rise_fs - time_fs) / 2 : clock.next_rise_fs;
        }
        evaluate(time_fs);
    }
};

thread_local Bench* Bench::current = nullptr;

}  // namespace kf

void kf_report(long long time_fs, long long what, long long data) { kf::Bench::current->report(time_fs, what, data); }
int kf_message_words() { return kf::Bench::current->message_words; }
long long kf_message_word(int number) { return kf::Bench::current->message[number]; }
void kf_start(long long origin_fs) { kf::Bench::current->origin_fs = origin_fs; }

void kf_clock(int number, long long phase_fs, long long whole_fs, long long remainder, long long denominator,
              int falls) {
    kf::Bench& bench = *kf::Bench::current;
    kf::Clock& clock = bench.clocks[number];
    clock.phase_fs = phase_fs, clock.whole_fs = whole_fs, clock.remainder = remainder;
    clock.denominator = denominator, clock.falls = falls;
    bench.clock_count = std::max(bench.clock_count, number + 1);
}

#ifndef KF_PROGRAM

#define KF_EXPORTED extern "C" __attribute__((visibility("default")))

KF_EXPORTED kf::Bench* kf_open() { return new kf::Bench; }

KF_EXPORTED void kf_close(kf::Bench* bench) {
    Verilated::threadContextp(&bench->context);
    delete bench;
}

KF_EXPORTED int64_t kf_exchange(kf::Bench* bench, const int64_t* words, int64_t count, int64_t* events,
                                int64_t capacity) {
    return bench->exchange(words, count, events, capacity);
}

#else

int main(int count, char** arguments) {
    kf::Bench bench;
    bench.context.commandArgs(count, arguments);
    const auto argument = [&](const std::string& name) {
        const std::string found = bench.context.commandArgsPlusMatch((name + "=").c_str());
        return found.empty() ? found : found.substr(name.size() + 2);
    };
    FILE* const to_python = fopen(argument("events").c_str(), "wb");
    FILE* const from_python = fopen(argument("messages").c_str(), "rb");
    setvbuf(stdout, nullptr, _IOLBF, 0);
#if VM_TRACE
    bench.top->trace(&bench.waves, 99);
    bench.waves.open(argument("waves").c_str());
    bench.first_fs = std::stoull(argument("first_fs")), bench.last_fs = std::stoull(argument("last_fs"));
#endif
    std::vector<int64_t> message, events(KF_MOST_EVENTS * kf::EVENT_WORDS);
    uint64_t words;
    while (fread(&words, sizeof words, 1, from_python) == 1) {
        message.resize(words);
        if (fread(message.data(), sizeof(int64_t), words, from_python) != words) break;
        const int64_t found = bench.exchange(message.data(), words, events.data(), KF_MOST_EVENTS);
        if (bench.context.gotFinish()) break;
        fwrite(events.data(), sizeof(int64_t) * kf::EVENT_WORDS, found, to_python);
        fflush(to_python);
    }
    bench.top->final();
#if VM_TRACE
    bench.waves.close();
#endif
#if VM_COVERAGE
    bench.context.coveragep()->write(argument("coverage").c_str());
#endif
}

#endif
