// One graph for each feature. All but the packets read the numbers 1, 2, 3 and so on.
#include "graphs.h"

kernel made(kernel k) {
    source(k) = "graphs.cc";
    runtime<ratio>(k) = 0.5;
    return k;
}

struct Between : graph {
    input_plio in;
    output_plio out;
    Between(string name, string file = "ramp.txt")
        : in(input_plio::create(name + " in", plio_32_bits, file)), out(output_plio::create(name, plio_32_bits, name + ".txt")) {}
    void chain(vector<kernel> kernels) {
        connect(in.out[0], kernels[0].in[0]);
        for (size_t i = 1; i < kernels.size(); i++) connect(kernels[i - 1].out[0], kernels[i].in[0]);
        connect(kernels.back().out[0], out.in[0]);
    }
};

struct Statics : Between {
    kernel k[2] = {made(kernel::create(count)), made(kernel::create(count))};
    Statics() : Between("statics") { chain({k[0], k[1]}); }
} statics;

struct Modes : Between {
    kernel up = made(kernel::create(halve)), down = made(kernel::create(halve));
    Modes() : Between("modes") {
        initialization_function(up) = "round_up";
        location<kernel>(up) = tile(7, 3);
        chain({up, down});
    }
} modes;

struct Margins : Between {
    Margins() : Between("margins") { chain({made(kernel::create(difference))}); }
} margins;

struct Rates : Between {
    kernel wide = made(kernel::create(twice<16>)), narrow = made(kernel::create(twice<8>));
    Rates() : Between("rates") {
        connect<window<64>>(in.out[0], wide.in[0]);
        connect<window<64>, window<32>>(wide.out[0], narrow.in[0]);
        connect<window<32>>(narrow.out[0], out.in[0]);
    }
} rates;

struct Shared : Between {
    kernel second = made(kernel::create(copy_block)), first = made(kernel::create(difference));
    Shared() : Between("shared") {
        location<kernel>(second) = location<kernel>(first);
        chain({first, second});
    }
} shared;

struct Scaler : graph {
    input_port in, factor, offsets;
    output_port out;
    inout_port total;
    kernel k = made(kernel::create(scale));
    Scaler() {
        connect(in, k.in[0]), connect(k.out[0], out);
        connect<parameter>(factor, k.in[1]), connect<parameter>(offsets, async(k.in[2]));
        connect<parameter>(async(k.inout[0]), total);
    }
};

struct Parameters : Between {
    Scaler inner;
    Parameters() : Between("parameters") { connect(in.out[0], inner.in), connect(inner.out, out.in[0]); }
} parameters;

struct Objects : Between {
    Objects() : Between("objects") { chain({made(kernel::create_object<Weighted<3>>(vector<int32>{1, 10, 100}, 5))}); }
} objects;

struct Locks : Between {
    Locks() : Between("locks") { chain({made(kernel::create(pair_up))}); }
} locks;

struct Packets : Between {
    pktsplit<2> split = pktsplit<2>::create();
    pktmerge<2> merge = pktmerge<2>::create();
    Packets() : Between("packets", "packets in.txt") {
        kernel k[] = {made(kernel::create(copy_block)), made(kernel::create(twice<8>))};
        connect<pktstream>(in.out[0], split.in[0]), connect<pktstream>(merge.out[0], out.in[0]);
        for (int i = 0; i < 2; i++) {
            connect<pktstream, window<32>>(split.out[i], k[i].in[0]);
            connect<window<32>, pktstream>(k[i].out[0], merge.in[i]);
        }
    }
} packets;

struct Memory : graph {
    input_gmio in = input_gmio::create("from memory", 64, 1000);
    output_gmio out = output_gmio::create("to memory", 64, 1000);
    kernel k = made(kernel::create(twice<8>));
    Memory() { connect<window<32>>(in.out[0], k.in[0]), connect<window<32>>(k.out[0], out.in[0]); }
} memory;

struct Fifo : Between {
    kernel first = made(kernel::create(writer)), second = made(kernel::create(reader));
    Fifo() : Between("fifo") {
        int depth = 0;
        ifstream("depth.txt") >> depth;
        connect(in.out[0], first.in[0]), connect(second.out[0], out.in[0]), connect(first.out[1], second.in[1]);
        connect net(first.out[0], second.in[0]);
        fifo_depth(net) = depth;
    }
} fifo_graph;

int main() {
    for (graph g : std::initializer_list<graph>{statics, modes, margins, rates, shared, objects, locks}) g.init(), g.run(4), g.end();
    packets.init(), packets.run(1), packets.end();

    const int32 early[] = {7, 2}, late[] = {0, 1};
    int32 total = 0;
    parameters.init();
    parameters.update(parameters.inner.offsets, early, 2);
    parameters.run(2);
    parameters.update(parameters.inner.factor, 10), parameters.update(parameters.inner.factor, 20);
    parameters.wait();
    string word, last_word;
    for (ifstream written("parameters.txt"); written >> word;) last_word = word;
    printf("so far %s\n", last_word.c_str());
    parameters.update(parameters.inner.offsets, late, 2), parameters.update(parameters.inner.factor, 30);
    parameters.run(1), parameters.wait();
    parameters.read(parameters.inner.total, total);
    printf("total %d\n", total);

    int32 block[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    memory.init(), memory.run(1);
    memory.in.gm2aie_nb(block, sizeof block), memory.out.aie2gm(block, sizeof block);
    printf("memory %d %d\n", block[0], block[7]);

    fifo_graph.init(), fifo_graph.run(2), fifo_graph.end();
}
